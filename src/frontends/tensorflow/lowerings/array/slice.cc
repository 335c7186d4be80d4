// Lowerings onto the ops of ops/array/slice.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Values LowerUnpack(SourceNode& node) {
  const int64_t axis = node.Int("axis");
  if (node.Int("num") == 0) return {};
  Values parts = Split(node.input(0), axis, node.Int("num"));
  for (Value& part : parts) part = Squeeze(part, {axis});
  return parts;
}

// XLA moves a box that would stick out until it lies within the tensor.
Value ClampBegin(Value x, Value begin, Value sizes) {
  const Value checked = Reshape(Int64(begin), ShapeOf(ShapeOf(x)));
  return Maximum(Minimum(checked, ShapeOf(x) - Int64(sizes)), 0);
}

}  // namespace

void AddSliceLowerings(Lowerings& ops) {
  ops.Lower("Slice", [](Value x, Value begin, Value size) { return Slice(x, begin, size); });
  ops.Lower("XlaDynamicSlice", [](Value x, Value begin, Value size) {
    return Slice(x, ClampBegin(x, begin, size), Int64(size));
  });
  ops.Lower("XlaDynamicUpdateSlice", [](Value x, Value update, Value begin) {
    return UpdateSlice(x, update, ClampBegin(x, begin, ShapeOf(update)));
  });

  const LowerOptions axis_first = {.needs = {.constants = {0}}};
  const LowerOptions axis_last = {.needs = {.constants = {-1}}};
  ops.Lower(
      "Concat", [](SourceNode& node) { return Concat(node.list("values"), node.ConstantInt(0)); },
      axis_first);
  ops.Lower(
      "ConcatV2", [](SourceNode& node) { return Concat(node.list("values"), node.ConstantInt(-1)); },
      axis_last);
  ops.Lower("ParallelConcat", [](SourceNode& node) { return Concat(node.inputs(), 0); });
  ops.Lower(
      "Split",
      [](SourceNode& node) { return Split(node.input(1), node.ConstantInt(0), node.Int("num_split")); },
      axis_first);
  ops.Lower(
      "SplitV",
      [](SourceNode& node) {
        return Split(node.input(0), node.ConstantInt(2), node.Int("num_split"), node.input(1));
      },
      axis_last);
  ops.Lower("Pack", [](SourceNode& node) {
    Require(!node.inputs().empty(), "there is nothing to stack");
    return Stack(node.inputs(), node.Int("axis"));
  });
  ops.Lower("Unpack", LowerUnpack);
}

}  // namespace runnel
