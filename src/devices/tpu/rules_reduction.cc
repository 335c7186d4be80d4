// Reductions, scans, products, sorting and Fourier transforms.
#include <algorithm>
#include <limits>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

constexpr DTypeSet kWideReals = kIntegers | DType::kFloat32;

std::string_view CombinerOf(ReduceKind kind) {
  Need(kind != ReduceKind::kLogSumExp, "logsumexp has no exact StableHLO form");
  if (kind == ReduceKind::kSum || kind == ReduceKind::kMean) return "add";
  return kind == ReduceKind::kProd ? "multiply" : kind == ReduceKind::kMax ? "maximum" : "minimum";
}

// The neutral element of a maximum or a minimum, but never an infinity.
Value FiniteNeutral(Emitter& emit, std::string_view op, const TensorType& type) {
  if (type.dtype != DType::kFloat32 || !op.ends_with("imum"))
    return emit.Broadcast(emit.Neutral(op, type.dtype), type.shape);
  constexpr double kLargest = std::numeric_limits<float>::max();
  return emit.Fill(op == "maximum" ? -kLargest : kLargest, type);
}

Ints AllAxesBut(int axis, int rank) {
  Ints axes = Sequence(0, rank);
  axes.erase(axes.begin() + axis);
  return axes;
}

Value Reduce(const Site& site) {
  Emitter& emit = site.emit;
  const Value& x = site[0];
  const Value total = emit.Reshape(
      emit.Reduce(CombinerOf(site.As<op::Reduce>().kind), x, Resolved(site.As<op::Reduce>().axes, x.rank())),
      site.result().shape);
  if (site.As<op::Reduce>().kind != ReduceKind::kMean) return total;
  Need(x.dtype == DType::kFloat32, "a mean of ", x.dtype, " has no exact StableHLO form");
  return emit.Map("divide", {total, emit.Like(total, x.shape.num_elements() / total.shape.num_elements())});
}

Value SumToShape(const Site& site) {
  site.ConstantInts(1);
  const Value& x = site[0];
  const Shape& shape = site.result().shape;
  const int extra = x.rank() - shape.rank();
  Need(extra >= 0, "its inputs do not fit");
  Ints axes;
  for (int i = 0; i < x.rank(); ++i) {
    if (i >= extra && shape[i - extra] == x.shape[i]) continue;
    Need(i < extra || shape[i - extra] == 1, "its inputs do not fit");
    axes.push_back(i);
  }
  return site.emit.Reshape(site.emit.Reduce("add", x, axes), shape);
}

// The first position of the best element. A NaN never wins, and where nothing does the position is 0.
Value ArgReduce(const Site& site) {
  Emitter& emit = site.emit;
  const Value x = site[0].dtype == DType::kBool ? emit.Convert(site[0], DType::kInt32) : site[0];
  const std::string_view op = CombinerOf(site.As<op::ArgReduce>().kind);
  const int axis = Resolved(site.As<op::ArgReduce>().axis, x.rank());
  const Value worst = FiniteNeutral(emit, op, x.type());
  const Value competes = emit.Compare(op == "maximum" ? "GT" : "LT", x, worst);
  const Value best = emit.Reduce(op, emit.Select(competes, x, worst), {axis});
  const Value is_best = emit.Compare("EQ", x, emit.Spread(best, x.shape, AllAxesBut(axis, x.rank())));
  const Value positions = emit.Iota({DType::kInt32, x.shape}, axis);
  const Value wins = emit.Map("and", {competes, is_best});
  const Value first =
      emit.Reduce("minimum", emit.Select(wins, positions, emit.Like(positions, x.shape[axis])), {axis});
  return emit.Convert(emit.Map("remainder", {first, emit.Like(first, x.shape[axis])}), DType::kInt64);
}

Value Cumulative(const Site& site) {
  Emitter& emit = site.emit;
  const std::string_view op = CombinerOf(site.As<op::Cumulative>().kind);
  const int rank = site[0].rank();
  const int axis = Resolved(site.As<op::Cumulative>().axis, rank);
  const Ints flipped = site.As<op::Cumulative>().reverse ? Ints{axis} : Ints{};
  Value x = emit.Reverse(site[0], flipped);
  if (site.As<op::Cumulative>().exclusive) {
    Ints low(rank), high(rank);
    low[axis] = 1;
    high[axis] = -1;
    x = emit.Pad(x, emit.Neutral(op, x.dtype), low, high);
  }
  // A TPU has no windows on 64-bit integers, so each step doubles the stretch that a total covers.
  if (ElementSize(x.dtype) == sizeof(int64_t)) {
    for (Ints low(rank), high(rank); (low[axis] = std::max<int64_t>(2 * low[axis], 1)) < x.shape[axis];) {
      high[axis] = -low[axis];
      x = emit.Map(op, {x, emit.Pad(x, emit.Neutral(op, x.dtype), low, high)});
    }
    return emit.Reverse(x, flipped);
  }
  Ints sizes(rank, 1), pads(2 * rank);
  sizes[axis] = x.shape[axis];
  pads[2 * axis] = x.shape[axis] - 1;
  return emit.Reverse(emit.ReduceWindow(op, x, sizes, Ints(rank, 1), pads), flipped);
}

Value Softmax(const Site& site) {
  Emitter& emit = site.emit;
  const Value& x = site[0];
  Need(x.rank() > 0, "its input is a scalar");
  const auto across = [&](std::string_view op, const Value& rows) {
    return emit.Spread(emit.Reduce(op, rows, {x.rank() - 1}), x.shape, Sequence(0, x.rank() - 1));
  };
  const Value shifted = emit.Map("subtract", {x, across("maximum", x)});
  const Value powers = emit.Map("exponential", {shifted});
  const Value sums = across("add", powers);
  return site.node.op == OpId::kSoftmax ? emit.Map("divide", {powers, sums})
                                        : emit.Map("subtract", {shifted, emit.Map("log", {sums})});
}

Value MatMul(const Site& site) {
  Emitter& emit = site.emit;
  const Shape& shape = site.result().shape;
  const int batch_rank = shape.rank() - 2;
  const auto with_batch = [&](const Value& x) {
    Shape whole = shape;
    for (int i = 0; i < 2; ++i) whole[batch_rank + i] = x.shape[x.rank() - 2 + i];
    return emit.Broadcast(x, whole);
  };
  // One matrix on the right serves the whole batch as it is.
  const bool shares_b = site[1].rank() == 2;
  const Value a = with_batch(site[0]);
  const Value b = shares_b ? site[1] : with_batch(site[1]);
  const std::string batch = List(Sequence(0, shares_b ? 0 : batch_rank));
  return emit.Op(
      "dot_general", {a, b}, site.result(),
      Cat("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = ", batch,
          ", rhs_batching_dimensions = ", batch, ", lhs_contracting_dimensions = [",
          a.rank() - (site.As<op::MatMul>().transpose_a ? 2 : 1), "], rhs_contracting_dimensions = [",
          b.rank() - (site.As<op::MatMul>().transpose_b ? 1 : 2), "]>, ", emit.Precision(site[0], site[1])));
}

Value Segment(const Site& site) {
  Emitter& emit = site.emit;
  Need(!site.As<op::Segment>().sorted && site.inputs.size() == 3,
       "sorted and sparse segments have no StableHLO form");
  const Shape& shape = site.result().shape;
  Need(shape.num_elements() > 0, "its output is empty");
  const std::string_view op = CombinerOf(site.As<op::Segment>().kind);
  const int64_t count = site[1].shape.num_elements();
  const int64_t width = SizeOf(shape, 1, shape.rank());
  // A negative id drops its row.
  Value ids = emit.Convert(emit.Reshape(site[1], {count}), DType::kInt64);
  site.Check(emit.Compare("LT", ids, emit.Like(ids, shape[0])), "a segment id is out of range");
  ids = emit.Convert(emit.Map("maximum", {ids, emit.Like(ids, -1)}), DType::kInt32);
  const Value initial = FiniteNeutral(emit, op, {site[0].dtype, {shape[0], width}});
  return emit.Reshape(ScatterRows(emit, op, initial, ids, emit.Reshape(site[0], {count, width})), shape);
}

// x itself; or, as a TPU cannot sort 64-bit integers, their high and low halves.
Values SortKeys(Emitter& emit, const Value& x) {
  if (ElementSize(x.dtype) < sizeof(int64_t)) return {x};
  const Value high = emit.Map("shift_right_logical", {x, emit.Like(x, 32)});
  return {emit.Convert(high, kSigned.contains(x.dtype) ? DType::kInt32 : DType::kUInt32),
          emit.Convert(x, DType::kUInt32)};
}

// NaN is the largest value, and of equal ones the earlier comes first.
Value TopIndices(const Site& site) {
  Emitter& emit = site.emit;
  const int axis = site[0].rank() - 1;
  Values operands = SortKeys(emit, site[0]);
  operands.push_back(emit.Iota({DType::kInt32, site[0].shape}, axis));
  std::vector<TensorType> types, pairs;
  for (const Value& operand : operands) {
    types.push_back(operand.type());
    pairs.insert(pairs.end(), 2, {operand.dtype, {}});
  }
  const int larger = site.As<op::TopIndices>().smallest ? 1 : 0, smaller = 1 - larger;
  const std::string precedes = emit.Region(pairs, [&](const Values& args) {
    const Value is_number = emit.Compare("EQ", args[smaller], args[smaller]);
    const Value wins =
        emit.Map("and", {is_number, emit.Map("not", {emit.Compare("LE", args[larger], args[smaller])})});
    if (operands.size() == 2) return Values{wins};
    return Values{emit.Select(emit.Compare("EQ", args[0], args[1]),
                              emit.Compare("GT", args[2 + larger], args[2 + smaller]), wins)};
  });
  const Values sorted =
      emit.Multi("sort", operands, types, Cat("dimension = ", axis, " : i64, is_stable = true"), {precedes});
  return emit.Convert(emit.Slice(sorted.back(), Ints(axis + 1), site.result().shape), DType::kInt64);
}

// Libraries differ on what they make of an imaginary part in the first bin and the middle one, which have
// none.
Value WithRealEnds(Emitter& emit, const Value& bins, int64_t length) {
  const Value twice = emit.Map("multiply", {emit.Iota({DType::kInt32, bins.shape}, bins.rank() - 1),
                                            emit.Fill(2, {DType::kInt32, bins.shape})});
  const Value is_end = emit.Map("or", {emit.Compare("EQ", twice, emit.Like(twice, 0)),
                                       emit.Compare("EQ", twice, emit.Like(twice, length))});
  return emit.Select(
      is_end, emit.Convert(emit.Op("real", {bins}, {DType::kFloat32, bins.shape}), DType::kComplex64), bins);
}

Value Fourier(const Site& site) {
  constexpr const char* kNames[] = {"FFT", "IFFT", "RFFT", "IRFFT"};  // In the order of FourierKind.
  Emitter& emit = site.emit;
  const auto& fourier = site.As<op::Fourier>();
  if (site[0].shape.num_elements() == 0) return emit.Fill(0, site.result());
  const int last = site[0].rank() - 1, axis = Resolved(fourier.axis, last + 1);
  const int64_t length = fourier.length < 0 ? site[0].shape[axis] : fourier.length;
  Ints swapped = Sequence(0, last + 1);
  std::swap(swapped[axis], swapped[last]);
  Value x = emit.Transpose(site[0], swapped);
  Shape taken = x.shape, made = x.shape;
  taken[last] = fourier.kind == FourierKind::kRealInverse ? length / 2 + 1 : length;
  made[last] = site.result().shape[axis];
  x = emit.Slice(x, Ints(last + 1), taken);
  if (fourier.kind == FourierKind::kRealInverse) x = WithRealEnds(emit, x, length);
  const std::string attrs = Cat("fft_type = #stablehlo<fft_type ", kNames[static_cast<int>(fourier.kind)],
                                ">, fft_length = ", Array(Ints{length}));
  return emit.Transpose(emit.Op("fft", {x}, {site.result().dtype, made}, attrs), swapped);
}

}  // namespace

void AddReductionRules(Rules& rules) {
  rules.Add(OpId::kReduce, Reduce);
  rules.Add(OpId::kSumToShape, SumToShape, kDeviceTypes, {1});
  rules.Add(OpId::kArgReduce, ArgReduce, kWideReals | DType::kBool);
  rules.Add(OpId::kCumulative, Cumulative, kWideReals);
  rules.Add(OpId::kSoftmax, Softmax, DType::kFloat32);
  rules.Add(OpId::kLogSoftmax, Softmax, DType::kFloat32);
  rules.Add(OpId::kMatMul, MatMul, DType::kFloat32 | DType::kInt32 | DType::kComplex64);
  rules.Add(OpId::kSegment, Segment, kWideReals, {2}).runs_when_empty = true;
  rules.Add(OpId::kFourier, Fourier, DType::kFloat32 | DType::kComplex64);
  rules.Add(OpId::kTopIndices, TopIndices, kWideReals, {1});
}

}  // namespace runnel::tpu
