// Every gradient rule against finite differences. An op is checked by the rows in which a derivative flows
// through it, either in the row's function or in that function's pullback, which is differentiated in turn.
#include <numeric>
#include <set>

#include "api/sessions.h"
#include "executor/callable.h"
#include "graph/registry.h"
#include "passes/gradient/activity.h"
#include "passes/gradient/gradient.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;
using Args = const Values&;

struct Row {
  std::string name;
  std::vector<Shape> shapes;  // Of its arguments, which are float64 and lie between 0.2 and 0.8.
  std::function<Values(Args)> function;
  int orders = 2;
};

Values Tf(std::string_view op, Args inputs, const Attrs& attrs = {}) {
  return inputs[0].builder().Lower(op, inputs, attrs);
}
Value I32(Args x, const Ints& values) { return IntsConst(x[0].builder(), values, DType::kInt32); }
Value I32(Args x, int value) { return IntScalar(x[0].builder(), value, DType::kInt32); }
Value I64(Args x, const Ints& values) { return IntsConst(x[0].builder(), values); }
Value F32(Value x) { return Cast(x, DType::kFloat32); }
Value Floats(Args x, Shape shape, const std::vector<float>& values) {
  return x[0].builder().Const(MakeTensor(shape, values));
}
Value Square(Value x) { return x * x; }
Value Positive(Value x) {
  return MatMul(x, x, true) + Tf("MatrixDiag", {IntsConst(x.builder(), {1, 2, 3}, DType::kFloat64)})[0];
}

// A TensorFlow op on the arguments, followed by int32 vectors.
Row OpRow(const std::string& op, std::vector<Shape> shapes, const Attrs& attrs = {},
          const std::vector<Ints>& more = {}) {
  return {op, std::move(shapes), [=](Args x) {
            Values inputs = x;
            for (const Ints& ints : more) inputs.push_back(I32(x, ints));
            return Tf(op, inputs, attrs);
          }};
}

#define ROW(name, shapes, ...) rows.push_back({name, shapes, [=](Args x) { return Values{__VA_ARGS__}; }})

void AddMathRows(std::vector<Row>& rows) {
  const std::vector<Shape> one = {{2, 3}};
  const std::vector<Shape> two = {{2, 3}, {3}};
  for (const char* op :
       {"Abs",        "Acos",      "Asin",       "Asinh",      "Atan",     "Atanh",    "BesselI0",
        "BesselI0e",  "BesselI1",  "BesselI1e",  "BesselJ0",   "BesselJ1", "BesselK0", "BesselK0e",
        "BesselK1",   "BesselK1e", "BesselY0",   "BesselY1",   "Ceil",     "Cos",      "Cosh",
        "Dawsn",      "Digamma",   "Erf",        "Erfc",       "Erfinv",   "Exp",      "Expint",
        "Expm1",      "Floor",     "FresnelCos", "FresnelSin", "Lgamma",   "Log",      "Log1p",
        "LogSoftmax", "Ndtri",     "Neg",        "Rsqrt",      "Sigmoid",  "Sign",     "Sin",
        "Sinh",       "Softmax",   "Spence",     "Sqrt",       "Tan",      "Tanh"}) {
    rows.push_back(OpRow(op, one));
  }
  for (const char* op : {"Add", "Atan2", "Div", "FloorDiv", "FloorMod", "Igamma", "Igammac", "Maximum",
                         "Minimum", "Mod", "Mul", "NextAfter", "Pow", "Sub"}) {
    rows.push_back(OpRow(op, two));
  }
  ROW("Acosh", one, Tf("Acosh", {x[0] + 1}));
  ROW("Round", one, Round(x[0] / 2));
  ROW("Polygamma", one, Tf("Polygamma", {ScalarLike(x[0], 1), x[0]}));
  ROW("Zeta", one, Tf("Zeta", {ScalarLike(x[0], 2.5), x[0] + 1}));
  ROW("Betainc", one, Tf("Betainc", {ScalarLike(x[0], 2), ScalarLike(x[0], 1.5), x[0]}));
  ROW("Select", two, Select(Less(x[0], x[1]), x[0], Square(x[1])));
  ROW("Complex", two, Conj(Complex(x[0], x[1])) * Exp(Complex(x[1], x[0])));
  // As in TensorFlow, a complex Sign counts as flat, so only the first derivative is true.
  ROW("ComplexAbs", two, Abs(Complex(x[0], x[1])));
  rows.back().orders = 1;
  ROW("Cast", one, F32(x[0]));
  for (const ReduceKind kind :
       {ReduceKind::kSum, ReduceKind::kMean, ReduceKind::kProd, ReduceKind::kMax, ReduceKind::kMin})
    ROW(Cat("Reduce_", static_cast<int>(kind)), one, Reduce(kind, x[0], {1}));
  ROW("SumToShape", one, SumToShape(x[0], I64(x, {1, 3})));
  for (const char* op : {"Cumsum", "Cumprod", "CumulativeLogsumexp"})
    ROW(op, one, Tf(op, {x[0], I32(x, 1)}, {{"reverse", true}}));
  for (const char* op : {"UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax"})
    ROW(op, std::vector<Shape>{{3}}, Tf(op, {x[0], I32(x, {1, 0, 1}), I32(x, 2)}));
  rows.push_back(OpRow("IsotonicRegression", {{2, 5}}, {{"output_dtype", DType::kFloat64}}));
  ROW("FFT", two, Tf("FFT", {Complex(x[0], x[1])}));
  rows.push_back(OpRow("RFFT", {{6}}, {{"Tcomplex", DType::kComplex128}}, {{6}}));
  rows.push_back(OpRow("BatchMatMulV2", {{2, 3, 2}, {4, 3}}, {{"adj_x", true}, {"adj_y", true}}));

  const std::vector<Shape> matrices = {{3, 3}, {3, 2}};
  ROW("MatrixSolve", matrices, Tf("MatrixSolve", {Positive(x[0]) + x[0], x[1]}));
  ROW("MatrixTriangularSolve", matrices, Tf("MatrixTriangularSolve", x));
  for (const char* op :
       {"LogMatrixDeterminant", "Cholesky", "SelfAdjointEigV2", "Qr", "Svd", "MatrixSquareRoot"})
    ROW(op, matrices, Tf(op, {Positive(x[0])}));
}

void AddArrayRows(std::vector<Row>& rows) {
  const std::vector<Shape> one = {{3, 2}};
  const std::vector<Shape> two = {{3, 2}, {2, 2}};
  const std::vector<Shape> vector = {{3}};
  ROW("Reshape", one, Squeeze(ExpandDims(Reshape(x[0], Ints{2, 3}), 0), {0}));
  // Checks of shapes stay only where a size is not known beforehand.
  const auto all_rows = [](Value x) {
    return Gather(x, Squeeze(Tf("Where", {IsFinite(Reduce(ReduceKind::kSum, x, {1}))})[0], {1}));
  };
  ROW("EnsureShape", one, EnsureShape(all_rows(x[0]), {3, 2}));
  ROW("EnsureAlike", one, Tf("AddN", {x[0], all_rows(Square(x[0]))}));
  rows.push_back(OpRow("BroadcastTo", one, {}, {{2, 3, 2}}));
  rows.push_back(OpRow("Tile", one, {}, {{2, 3}}));
  rows.push_back(OpRow("Transpose", {{2, 3, 2}}, {}, {{1, 2, 0}}));
  rows.push_back(OpRow("ReverseV2", one, {}, {{0}}));
  rows.push_back(OpRow("Slice", one, {}, {{1, 0}, {2, 1}}));
  rows.push_back(OpRow("StridedSlice", one, {}, {{2, 0}, {0, 2}, {-1, 2}}));
  ROW("Pad", two, Pad(x[0], Reshape(I32(x, {1, 0, 0, 2}), Ints{2, 2}), ScalarLike(x[0], 1)));
  ROW("UpdateSlice", two, UpdateSlice(x[0], x[1], I32(x, {1, 0})));
  ROW("StridedUpdate", two,
      Tf("TensorStridedSliceUpdate", {x[0], I32(x, Ints{0}), I32(x, Ints{3}), I32(x, Ints{2}), x[1]}));
  ROW("Concat", two, Concat(x, 0));
  ROW("Split", one, Split(x[0], 1, 2)[1]);
  ROW("Gather", one, Gather(x[0], I32(x, {2, 0, 2})), Gather(x[0], I32(x, {1, 1}), 1));
  ROW("GatherNd", one, GatherNd(x[0], Reshape(I32(x, {2, 0, 2, 0}), Ints{2, 2})));
  for (const ScatterKind kind : {ScatterKind::kSet, ScatterKind::kAdd, ScatterKind::kMax, ScatterKind::kMin})
    ROW(Cat("ScatterNd_", static_cast<int>(kind)), two,
        ScatterNd(kind, x[0], ExpandDims(I32(x, {2, 0}), 1), x[1]));
  rows.push_back(OpRow("MatrixDiagPart", one));
  rows.push_back(OpRow("MatrixSetDiag", {{3, 2}, {2}}));
  rows.push_back(OpRow("DynamicPartition", one, {{"num_partitions", 2}}, {{1, 0, 1}}));
  for (const char* op : {"DynamicStitch", "ParallelDynamicStitch"})
    ROW(op, two, Tf(op, {I32(x, {4, 0, 2}), I32(x, {1, 3}), x[0], x[1]}));
  ROW("SparseTensorDenseMatMul", (std::vector<Shape>{{2}, {3, 2}}),
      Tf("SparseTensorDenseMatMul", {Reshape(I64(x, {0, 2, 1, 1}), Ints{2, 2}), x[0], I64(x, {2, 3}), x[1]}));
  ROW("RaggedTensorToSparse", vector, Tf("RaggedTensorToSparse", {I64(x, {0, 1, 3}), x[0]}));
  ROW("RaggedTensorToTensor", vector,
      Tf("RaggedTensorToTensor", {I64(x, {2, 3}), x[0], ScalarLike(x[0], 1), I64(x, {0, 1, 3})},
         {{"row_partition_types", std::vector<std::string>{"ROW_SPLITS"}}}));
  ROW("RaggedVariant", vector,
      Tf("RaggedTensorFromVariant",
         Tf("RaggedTensorToVariant", {I64(x, {0, 1, 3}), x[0]}, {{"batched_input", true}}),
         {{"input_ragged_rank", 0}, {"output_ragged_rank", 1}, {"Tvalues", DType::kFloat64}}));
}

void AddImageRows(std::vector<Row>& rows) {
  const std::vector<Shape> image = {{1, 4, 4, 2}};
  const Ints ones = {1, 1, 1, 1};
  const Attrs window = {{"strides", Ints{1, 2, 1, 1}}, {"padding", "SAME"}};
  rows.push_back(OpRow("Conv2D", {image[0], {3, 2, 2, 2}}, window));
  rows.push_back(OpRow("DepthwiseConv2dNative", {image[0], {2, 2, 2, 2}}, window.With("strides", ones)));
  rows.push_back(OpRow("Dilation2D", {image[0], {2, 2, 2}}, window.With("rates", ones)));
  for (const char* op : {"MaxPool", "AvgPool"})
    rows.push_back(OpRow(op, image, window.With("ksize", Ints{1, 2, 3, 1})));
  rows.push_back(
      OpRow("ExtractImagePatches", image, window.With("ksizes", Ints{1, 2, 2, 1}).With("rates", ones)));
  rows.push_back(OpRow("ResizeBilinear", image, {}, {{3, 5}}));
  ROW("LRN", image, Tf("LRN", {F32(x[0])}, {{"depth_radius", 1}}));
  ROW("CropAndResize", image,
      Tf("CropAndResize",
         {x[0], Floats(x, {1, 4}, {0.1F, 0.2F, 0.9F, 0.8F}), I32(x, Ints{0}), I32(x, {2, 3})}));
  // TensorFlow's gradient is the inverse warp, which is exact only for whole shifts.
  ROW("Warp", image,
      Tf("ImageProjectiveTransformV2",
         {F32(x[0]), Floats(x, {1, 8}, {1, 0, 1, 0, 1, -1, 0, 0}), I32(x, {4, 4})},
         {{"interpolation", "BILINEAR"}}));
  rows.push_back(OpRow("RGBToHSV", {{2, 3}}));
  for (const char* op : {"CTCLoss", "CTCLossV2"}) {
    ROW(op, (std::vector<Shape>{{4, 1, 3}}),
        Tf(op, {F32(x[0]), Reshape(I64(x, {0, 0}), Ints{1, 2}), I32(x, Ints{1}), I32(x, Ints{4})})[0]);
  }
}

void AddListRows(std::vector<Row>& rows) {
  const std::vector<Shape> two = {{3, 2}, {2}};
  const Attrs typed = {{"element_dtype", DType::kFloat64}};
  const auto shape = [](Args x) { return I32(x, Ints{2}); };
  const auto list = [=](Args x) { return Tf("TensorListFromTensor", {x[0], shape(x)})[0]; };
  const auto stack = [=](Args lists) { return Tf("TensorListStack", {lists[0], shape(lists)}, typed); };
  ROW("GetItem", two, Tf("TensorListGetItem", {list(x), I32(x, 1), shape(x)}, typed)[0], stack({list(x)})[0]);
  ROW("SetItem", two, stack(Tf("TensorListSetItem", {list(x), I32(x, 1), x[1]})));
  ROW("PushBack", two, stack(Tf("TensorListPushBack", {list(x), x[1]})));
  ROW("PopBack", two, Tf("TensorListPopBack", {list(x), shape(x)}, typed)[1]);
  ROW("ListResize", two, stack(Tf("TensorListResize", {list(x), I32(x, 2)})));
  ROW("ListGather", two, Tf("TensorListGather", {list(x), I32(x, {2, 0}), shape(x)}, typed));
  ROW("ListConcat", two, Tf("TensorListConcatV2", {list(x), shape(x), I64(x, {})}, typed));
  ROW("ListSplit", two, stack(Tf("TensorListSplit", {Reshape(x[0], Ints{6}), shape(x), I64(x, {2, 2, 2})})));
  ROW("ListScatter", two,
      stack(Tf("TensorListScatterIntoExistingList", {list(x), ExpandDims(x[1], 0), I32(x, Ints{1})})));
  ROW("ZerosLikeVariant", two, stack({ZerosLike(list(x)) + list(x)}));
  ROW("Optional", two,
      Tf("OptionalGetValue", Tf("OptionalFromValue", x),
         {{"output_types", std::vector{DType::kFloat64, DType::kFloat64}}, {"output_shapes", two}}));

  // A TensorArray's handle and flow, after `op` has put `inputs` into a new one.
  const Attrs of_reals = {{"dtype", DType::kFloat64}};
  const auto filled = [=](const char* op, Args inputs) {
    const Values array = Tf("TensorArrayV3", {I32(inputs, 3)}, of_reals);
    return Values{array[0], Tf(op, {array[0], inputs[0], inputs[1], array[1]})[0]};
  };
  const auto read = [=](const char* op, Args array, Value at) {
    return Tf(op, {array[0], at, array[1]}, of_reals);
  };
  ROW("ArrayWrite", two,
      read("TensorArrayReadV3", filled("TensorArrayWriteV3", {I32(x, 1), x[1]}), I32(x, 1)));
  ROW("ArrayScatter", two,
      read("TensorArrayGatherV3", filled("TensorArrayScatterV3", {I32(x, {2, 0, 1}), x[0]}), I32(x, {1, 2})));
  for (const char* op : {"TensorArrayGradV3", "TensorArrayGradWithShape"}) {
    rows.push_back({op, {{}}, [=](Args x) {
                      Values inputs = {Tf("TensorArrayV3", {I32(x, 3)}, of_reals)[0], F32(x[0])};
                      if (std::string_view(op).ends_with("Shape")) inputs.push_back(shape(x));
                      return Tf(op, inputs, {{"source", "gradients"}});
                    }});
  }
  ROW("ArraySplit", two,
      Tf("TensorArrayConcatV3", filled("TensorArraySplitV3", {x[0], I64(x, {1, 1, 1})}), of_reals));
}

#undef ROW

// As in TensorFlow, these count as constants whatever their inputs, so differences say nothing about them.
const std::set<std::string> kHeldConstant = {"CTCBeamSearchDecoder",
                                             "CTCGreedyDecoder",
                                             "ComputeAccidentalHits",
                                             "DrawBoundingBoxes",
                                             "DrawBoundingBoxesV2",
                                             "HistogramSummary",
                                             "LinSpace",
                                             "MergeSummary",
                                             "RaggedRange",
                                             "RandomCandidates",
                                             "RandomOrder",
                                             "RandomReals",
                                             "Range",
                                             "ScalarSummary",
                                             "SummarizeTensor"};

// These have no kernel to take differences of: they run only across a device's replicas.
const std::set<std::string> kCollectives = {"ReplicaExchange", "ReplicaPermute", "ReplicaSum"};

// One number that depends, and not linearly, on every real and complex element.
Value Blend(Args values) {
  Value sum;
  unsigned seed = 100;
  for (const Value value : values) {
    if (!kDifferentiable.contains(value.dtype())) continue;
    for (const Value part :
         kComplex.contains(value.dtype()) ? Values{Real(value), Imag(value)} : Values{value}) {
      const Value flat = Reshape(Cast(part, DType::kFloat64), Ints{-1});
      const Value weights = Slice(flat.builder().Const(RandomTensor(DType::kFloat64, {256}, ++seed)),
                                  I64({flat}, {0}), ShapeOf(flat));
      const Value term = ReduceAll(ReduceKind::kSum, weights * flat * (1 + flat / 8));
      sum = sum ? sum + term : term;
    }
  }
  return sum;
}

Recipe GradientOf(const Recipe& function) {
  return [function](Builder& builder, Args args) {
    std::vector<int> all(args.size());
    std::iota(all.begin(), all.end(), 0);
    return Vjp(builder, function, args, all, [](Args outputs) { return Values{OnesLike(outputs[0])}; })
        .Gradients();
  };
}

// The ops through which a derivative flows from the arguments, and whether it does so as float32 anywhere.
struct Path {
  std::set<std::string> ops;
  bool is_single_precision = false;
};

Path PathOf(const Recipe& function, const Row& row, Session& session) {
  std::vector<TensorType> types;
  std::vector<Edge> sources;
  for (const Shape& shape : row.shapes) {
    sources.push_back({static_cast<int>(types.size()), 0});
    types.push_back({DType::kFloat64, shape});
  }
  Context context(session.environment());
  const std::shared_ptr<const Graph> graph =
      BuildGraph(context, types, function, {.optimize = false, .keep_gradient_marks = true}).value();
  const Activity activity(*graph, sources, {true});
  Path path;
  for (int id = 0; id < std::ssize(graph->nodes); ++id) {
    for (int i = 0; i < std::ssize(graph->nodes[id].outputs); ++i) {
      if (!activity.is_active({id, i})) continue;
      path.ops.emplace(graph->nodes[id].op.name());
      path.is_single_precision |= graph->type({id, i}).dtype == DType::kFloat32;
    }
  }
  return path;
}

// The central difference of `function` by each element of one argument.
Tensor Differences(const Callable& function, std::vector<Tensor>& args, size_t position, double step) {
  std::vector<double> slopes;
  for (double& element : args[position].mutable_values<double>()) {
    const double center = element;
    const auto at = [&](double offset) {
      element = center + offset;
      return *function.Run(args).value()[0].data<double>();
    };
    slopes.push_back((at(step) - at(-step)) / (2 * step));
    element = center;
  }
  return MakeTensor(args[position].shape(), slopes);
}

// Returns the ops that it checked. A pullback may refuse to be differentiated again, but must not be wrong.
std::set<std::string> CheckRow(const Row& row, const std::shared_ptr<Session>& session) {
  std::vector<Tensor> args;
  for (const Shape& shape : row.shapes)
    args.push_back(RandomTensor(DType::kFloat64, shape, args.size() + 1, 0.2, 0.8));
  std::set<std::string> checked;
  Recipe function = [&](Builder& /*builder*/, Args x) { return Values{Blend(row.function(x))}; };
  for (int order = 1; order <= row.orders; ++order) {
    SCOPED_TRACE(Cat(row.name, ", derivative ", order));
    const Recipe gradient = GradientOf(function);
    const absl::StatusOr<std::vector<Tensor>> slopes = Callable(session, gradient).Run(args);
    if (!slopes.ok()) {
      const bool is_refusal = absl::IsNotFound(slopes.status()) || absl::IsUnimplemented(slopes.status());
      EXPECT_TRUE(is_refusal && order > 1) << slopes.status();
      break;
    }
    Path path = PathOf(function, row, *session);
    const double step = path.is_single_precision ? 2e-3 : 1e-6;  // And the tolerance.
    const Callable forward(session, function);
    for (size_t i = 0; i < args.size(); ++i)
      EXPECT_THAT((*slopes)[i], TensorNear(Differences(forward, args, i, step), step)) << "by argument " << i;
    checked.merge(path.ops);
    function = [gradient](Builder& builder, Args x) { return Values{Blend(gradient(builder, x))}; };
  }
  return checked;
}

TEST(GradientRules, EveryOneAgreesWithFiniteDifferences) {
  const std::shared_ptr<Session> session = MakeSession({.threads = 1, .optimize = false});
  std::set<std::string> covered = kHeldConstant;
  covered.insert(kCollectives.begin(), kCollectives.end());
  std::vector<Row> rows;
  for (const auto add : {AddMathRows, AddArrayRows, AddImageRows, AddListRows}) add(rows);
  for (const Row& row : rows) covered.merge(CheckRow(row, session));
  std::vector<std::string> without_row;
  const auto require_row = [&](const std::string& name, const OpDef& def) {
    if (def.has_gradient && !covered.contains(name)) without_row.push_back(name);
  };
  for (const OpId op : kAllOps) require_row(std::string(NameOf(op)), ProcessOps().Find(op));
  for (const HostDef* host : ProcessOps().host_defs()) require_row(host->name, host->def);
  EXPECT_THAT(without_row, testing::IsEmpty()) << testing::PrintToString(without_row);
}

}  // namespace
}  // namespace runnel
