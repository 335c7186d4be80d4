#include "runnel/inventory.h"

#include <algorithm>
#include <array>

#include "api/plan_impl.h"
#include "api/sessions.h"
#include "core/elements.h"
#include "executor/plugins.h"
#include "executor/session.h"
#include "frontends/tensorflow/lowering.h"
#include "graph/core_ops.h"
#include "ops/host/signature.h"
#include "re2/re2.h"

namespace runnel {
namespace {

// A lowering is code, so the way to learn which core ops it builds is to run it. A Sample is a small node to
// try it on. Shapes need not agree, since that fails only when a node runs.
struct Sample {
  static constexpr int64_t kSize = 2;

  bool IsIndex(const OpSignature::Argument& argument) const {
    constexpr std::array<std::string_view, 8> kNames = {"Tindices", "Tidx",   "Index", "Tshape",
                                                        "Tperm",    "Tindex", "Taxis", "Tshift"};
    const auto* preset = signature.defaults.Get<DType>(argument.type_attr);
    if (preset != nullptr) return kIndices.contains(*preset);
    return std::find(kNames.begin(), kNames.end(), argument.type_attr) != kNames.end();
  }

  Attrs MakeAttrs() const {
    const std::vector<int64_t> ones(rank, 1);
    std::vector<Attrs::Entry> entries = {{"strides", ones},
                                         {"ksize", ones},
                                         {"ksizes", ones},
                                         {"rates", ones},
                                         {"padding", "VALID"},
                                         {"block_size", kSize},
                                         {"seq_dim", 1},
                                         {"mode", "REFLECT"},
                                         {"equation", "...,...->..."},
                                         {"message", ""},
                                         {"shape", Shape::UnknownRank()},
                                         {"interpolation", "BILINEAR"},
                                         {"variance_epsilon", 1.0F},
                                         {"scale_after_normalization", true}};
    for (const auto* arguments : {&signature.inputs, &signature.outputs}) {
      for (const OpSignature::Argument& argument : *arguments) {
        if (!argument.count_attr.empty()) entries.emplace_back(argument.count_attr, kSize);
        const DType chosen = IsIndex(argument) ? DType::kInt32 : dtype;
        if (argument.type_attr.empty()) continue;
        entries.emplace_back(argument.type_attr,
                             argument.is_type_list ? Attr(std::vector{chosen}) : Attr(chosen));
      }
    }
    entries.insert(entries.end(), signature.defaults.entries().begin(), signature.defaults.entries().end());
    return Attrs(std::move(entries));
  }

  // Null if the lowering refuses it, or puts its work off.
  std::shared_ptr<const Graph> Build(const std::string& op, Context& context) const {
    const Attrs attrs = MakeAttrs();
    std::vector<TensorType> types;
    for (const OpSignature::Argument& argument : signature.inputs) {
      for (const DType each : Expand(argument, signature, attrs)) {
        types.push_back({argument.is_ref ? DType::kResource : each,
                         Shape(Dims(types.empty() ? rank : later_rank, kSize))});
      }
    }
    const Recipe recipe = [&](Builder& builder, Values args) {
      for (Value& arg : args) {
        if (!kIndices.contains(arg.dtype())) continue;
        arg = builder.Const(IntVector(arg.dtype(), Dims(index_shape.num_elements(), 1)).View(index_shape));
      }
      return builder.Lower(op, args, attrs);
    };
    const std::shared_ptr<const Graph> graph =
        BuildGraph(context, types, recipe, {.optimize = false, .keep_gradient_marks = true})
            .value_or(nullptr);
    const auto is_stand_in = [](const Node& node) {
      return node.op == OpId::kDeferred || node.op == OpId::kFail;
    };
    return graph == nullptr || std::any_of(graph->nodes.begin(), graph->nodes.end(), is_stand_in) ? nullptr
                                                                                                  : graph;
  }

  const OpSignature& signature;
  DType dtype;  // Of each type attribute that is not an index's.
  int rank;
  int later_rank;  // Of the inputs after the first.
  Shape index_shape;
};

std::shared_ptr<const Graph> LowerSample(const std::string& op, Context& context) {
  const OpSignature* signature = FindSignature(op);
  if (signature == nullptr) return nullptr;
  for (const DType dtype : {DType::kFloat32, DType::kComplex64, DType::kInt32, DType::kBool}) {
    for (const int rank : {4, 5, 2, 3, 1, 0}) {
      for (const Shape& index_shape : {Shape{}, Shape{1}, Shape{2}, Shape{rank}, Shape{rank, 2}}) {
        for (const int later_rank : {rank, 1}) {
          if (auto graph = Sample{*signature, dtype, rank, later_rank, index_shape}.Build(op, context))
            return graph;
        }
      }
    }
  }
  return nullptr;
}

// Whether some result depends on an argument through real values, and each node on the way has a rule.
bool IsDifferentiable(const Graph& graph) {
  enum Path : uint8_t { kNone, kOpen, kBlocked };
  std::vector<Path> paths;
  const auto worst = [&](const std::vector<Edge>& edges) {
    Path path = kNone;
    for (const Edge edge : edges) {
      if ((kDifferentiable | kHandles).contains(graph.type(edge).dtype))
        path = std::max(path, paths[edge.node]);
    }
    return path;
  };
  for (const Node& node : graph.nodes) {
    const Path path = node.op == OpId::kArg ? kOpen : worst(node.inputs);
    const bool has_rule =
        KernelOf(node) == nullptr || KernelOf(node)->has_gradient || node.op == OpId::kReadVariable;
    paths.push_back(path == kOpen && !has_rule ? kBlocked : path);
  }
  return worst(graph.results) == kOpen;
}

// What an op is made of, as far as devices and gradients go.
struct Makeup {
  bool has_gradient = false;
  std::vector<OpId> parts;
};

// The lowerings that an example would not show: they need a function, or attributes that must agree.
const Makeup* DeclaredMakeup(const std::string& op) {
  struct Entry {
    Makeup makeup;
    RE2 names;
  };
  static const Entry kDeclared[] = {
      // These only route values, so they have the gradient and the device of what is inside or around them.
      {{true, {OpId::kIf, OpId::kWhile}},
       "(_|Ref|Stateless|Stateful|Xla|TPU)?(If|Case|While|For|PartitionedCall|SwitchN?|Merge|Enter|Exit|"
       "NextIteration)|BatchFunction|MapDefun|RemoteCall|SymbolicGradient|_ListToArray"},
      {{false, {}}, "(Host)?Const|Placeholder(V2)?|DeviceIndex|LoopCond"},
      {{true, {OpId::kReverse}}, "Reverse"},
      {{true, {OpId::kTopIndices, OpId::kGather}}, "(Approx)?TopK"},
      {{false, {OpId::kGather, OpId::kReduce}}, "InTopK"},
      {{true, {OpId::kMatMul, OpId::kConcat}}, "LSTMBlockCellGrad|BlockLSTMGrad(V2)?"},
      {{true, {OpId::kConcat, OpId::kSlice}}, "CudnnRNN(CanonicalToParams|ParamsToCanonical)(V2)?"},
      {{false, {OpId::kListReserve}}, "TensorListReserve"},
      {{false, {OpId::kListEmpty}}, "EmptyTensorList"},
      {{true, {OpId::kReplicaSum}}, "CrossReplicaSum"},
      {{true, {OpId::kReplicaExchange}}, "AllToAll"},
      {{true, {OpId::kMatMul, OpId::kConv}}, "Xla(CallModule|(Conv|Dot)(V2)?|Einsum)"},
      {{true, {OpId::kGather, OpId::kScatterNd}}, "Xla(Gather|Scatter|SelectAndScatter|Pad)"},
      {{true, {OpId::kReduce, OpId::kWhile}}, "Xla(Variadic)?Reduce(V2|Window)?"},
      {{true, {OpId::kTopIndices, OpId::kGather}}, "XlaVariadicSort"},
      {{false, {OpId::kBitcast, OpId::kRightShift}}, "XlaRngBitGenerator|XlaReducePrecision"},
      {{false, {OpId::kCast, OpId::kRound}},
       "Quantized(Add|BiasAdd|Conv2D|MatMul|Mul|Relu[6X]?)|Requantize|QuantizeDownAndShrinkRange"},
      {{true, {OpId::kHost}},
       "(Batch)?MatrixSolveLs|Fractional(Avg|Max)Pool|SparseConcat|"
       "TensorArray(Concat|Gather|Read|Scatter|Split|Write)V2"},
      {{false, {OpId::kHost}},
       "(Anonymous)?(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?|AudioSpectrogram|(Resource)?CountUpTo|"
       "(Dense|Ragged|Sparse)CountSparseOutput|(DenseToDense|DenseToSparse|SparseToSparse)SetOperation|"
       "((Log)?Uniform|FixedUnigram)CandidateSampler|(Stateless)?(Parameterized)?TruncatedNormal|Random("
       "StandardNormal|"
       "Uniform)|"
       "Parse(Example(V2)?|SingleExample)|SentencepieceOp|DecodeProtoV2|EncodeProto|Stack|TemporaryVariable|"
       "VarHandleOp|"
       "TensorArray(Grad)?(V2)?|TensorArray(Close|Size)V2"},
  };
  for (const Entry& entry : kDeclared) {
    if (RE2::FullMatch(op, entry.names)) return &entry.makeup;
  }
  return nullptr;
}

Makeup MakeupOf(const std::string& op, Context& context) {
  const HostDef* def = context.environment().ops().FindHost(op);
  if (def != nullptr && def->has_signature) return {def->def.has_gradient, {OpId::kHost}};
  if (const Makeup* declared = DeclaredMakeup(op)) return *declared;
  const std::shared_ptr<const Graph> graph = LowerSample(op, context);
  if (graph == nullptr) Throw(Internal(op, " takes no example node, so DeclaredMakeup must list it"));
  Makeup makeup{IsDifferentiable(*graph)};
  for (const Node& node : graph->nodes) {
    if (node.op != OpId::kArg && node.op != OpId::kConst && node.op != OpId::kCustomGradient &&
        !HasDecomposition(node))
      makeup.parts.push_back(node.op.id());
  }
  return makeup;
}

using Devices = std::vector<std::unique_ptr<Device>>;

std::vector<const Device*> AllOf(const Session& session, const Devices& others) {
  std::vector<const Device*> all;
  for (const Devices* devices : {&session.devices(), &others}) {
    for (const std::unique_ptr<Device>& device : *devices) all.push_back(device.get());
  }
  return all;
}

OpInfo Examine(const std::string& op, const std::vector<const Device*>& devices, Context& context) {
  const auto [has_gradient, parts] = MakeupOf(op, context);
  OpInfo info{op, has_gradient};
  for (const Device* device : devices) {
    if (std::all_of(parts.begin(), parts.end(), [&](OpId part) { return device->Supports(part); })) {
      info.devices.emplace_back(device->name());
    }
  }
  std::sort(info.devices.begin(), info.devices.end());
  return info;
}

}  // namespace

absl::StatusOr<Precision> PrecisionNamed(std::string_view name) {
  constexpr std::string_view kNames[] = {"float32", "bf16", "int8", "int4"};
  const auto* const found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames))
    return Invalid("the precision must be float32, bf16, int8 or int4, but is ", name);
  return static_cast<Precision>(found - std::begin(kNames));
}

absl::StatusOr<std::vector<OpInfo>> ListOps(const SessionOptions& options) {
  return Catching([&]() -> absl::StatusOr<std::vector<OpInfo>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession(options));
    Context context(session->environment());
    ASSIGN_OR_RETURN(const Devices others, MakeOtherDevices(session->environment().options()));
    std::vector<OpInfo> ops;
    for (const std::string& op : RunnableOps(context.environment().ops())) {
      ops.push_back(Examine(op, AllOf(*session, others), context));
    }
    return ops;
  });
}

absl::StatusOr<std::vector<DeviceInfo>> ListDevices(const SessionOptions& options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession(options));
  ASSIGN_OR_RETURN(const Devices others, MakeOtherDevices(session->environment().options()));
  std::vector<DeviceInfo> devices;
  for (const Device* device : AllOf(*session, others)) {
    devices.push_back({std::string(device->name()), device->Description()});
  }
  return devices;
}

}  // namespace runnel
