// Ops that mirror or rotate a tensor about its edges.
#include <numeric>

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// One axis that a mirror pads. The sizes are int64 scalars.
struct MirroredAxis {
  int axis;
  Value before;
  Value after;
  Value skipped;  // 1 if the edge itself is not repeated, otherwise 0.
};

std::vector<MirroredAxis> MirroredAxes(const SourceNode& node) {
  Builder& builder = node.builder();
  const Value skipped = IntScalar(builder, node.Choice("mode", {"SYMMETRIC", "REFLECT"}));
  const int rank = node.input(0).rank();
  const Value paddings = Int64(EnsureShape(node.input(1), {rank, 2}));
  Check(GreaterEqual(paddings, ScalarLike(paddings, 0)), "paddings cannot be negative");
  std::vector<MirroredAxis> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Value before = GatherNd(paddings, IntsConst(builder, {axis, 0}));
    const Value after = GatherNd(paddings, IntsConst(builder, {axis, 1}));
    if (!IsAll(before, 0) || !IsAll(after, 0)) axes.push_back({axis, before, after, skipped});
  }
  return axes;
}

Value ReversedSlice(Value x, int axis, Value begin, Value size) {
  return Reverse(SliceAxis(x, axis, begin, size), {axis});
}

Value LowerMirrorPad(SourceNode& node) {
  Value x = node.input(0);
  for (const auto& [axis, before, after, skipped] : MirroredAxes(node)) {
    x = Concat({ReversedSlice(x, axis, skipped, before), x,
                ReversedSlice(x, axis, DimOf(x, axis) - skipped - after, after)},
               axis);
  }
  return x;
}

Value AddAt(Value x, int axis, Value begin, Value addend) {
  Values begins(x.rank(), ScalarLike(begin, 0));
  begins[axis] = begin;
  return UpdateSlice(x, Slice(x, Stack(begins), ShapeOf(addend)) + addend, Stack(begins));
}

Value LowerMirrorPadGrad(SourceNode& node) {
  Value x = node.input(0);
  for (const auto& [axis, before, after, skipped] : MirroredAxes(node)) {
    const Value size = DimOf(x, axis) - before - after;
    const Values parts = Split(x, axis, 3, Stack({before, size, after}));
    x = AddAt(parts[1], axis, skipped, Reverse(parts[0], {axis}));
    x = AddAt(x, axis, size - skipped - after, Reverse(parts[2], {axis}));
  }
  return x;
}

Value LowerRoll(SourceNode& node) {
  const Shape& shape = node.constant(2).shape();
  Require(shape.rank() <= 1, "axis must be a scalar or a vector, but its shape is ", shape);
  const Value shifts = Flatten(Int64(EnsureShape(node.input(1), shape)));
  Value x = node.input(0);
  int64_t position = 0;
  for (const int64_t axis : node.ConstantInts(2)) {
    const Value size = DimOf(x, axis);
    const Value shift = FloorMod(Gather(shifts, IntScalar(node.builder(), position++)), Maximum(size, 1));
    const Values parts = Split(x, axis, 2, Stack({size - shift, shift}));
    x = EnsureShape(Concat({parts[1], parts[0]}, axis), x.shape());
  }
  return x;
}

Value LowerReverseSequence(SourceNode& node) {
  const Value x = node.input(0);
  const int batch_axis = OrThrow(ResolveAxis(node.Int("batch_dim"), x.rank()));
  const int time_axis = OrThrow(ResolveAxis(node.Int("seq_dim"), x.rank()));
  Require(batch_axis != time_axis, "batch_dim and seq_dim are both ", batch_axis);
  const Value steps = DimOf(x, time_axis);
  const Value lengths = ExpandDims(Int64(OfRank(node.input(1), 1)), 1);
  Check(And(GreaterEqual(lengths, ScalarLike(lengths, 0)), LessEqual(lengths, steps)),
        Cat("each length must lie between 0 and the size of axis ", time_axis));
  const Value time = Iota(steps);
  const Value sources = Select(Less(time, lengths), lengths - 1 - time, time);

  // Gather wants the batch first.
  Axes perm(x.rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[0], perm[batch_axis]);
  const Value reversed = Gather(Transpose(x, perm), sources, perm[time_axis], 1);
  return EnsureShape(Transpose(reversed, perm), x.shape());
}

}  // namespace

void AddEdgesLowerings(Lowerings& ops) {
  const LowerOptions ranked = {.needs = {.ranks = true}};
  ops.Lower("MirrorPad", LowerMirrorPad, ranked);
  ops.Lower("MirrorPadGrad", LowerMirrorPadGrad, ranked);
  ops.Lower("Roll", LowerRoll, {.needs = {.constants = {2}}});
  ops.Lower("ReverseSequence", LowerReverseSequence, ranked);
}

}  // namespace runnel
