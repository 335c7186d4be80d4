// Lowerings onto the ops of ops/array/rearrange.cc.
#include "ops/array/rearrange.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Axes ConstantAxes(const SourceNode& node, int input, std::string_view what) {
  OrThrow(AxisCount(node.constant(input).shape(), what));
  return node.ConstantInts(input);
}

Value LowerReverse(SourceNode& node) {
  const Tensor& flags = node.constant(1);
  const Shape shape = OrThrow(WithRankOfList(Shape::UnknownRank(), flags.shape(), "dims"));
  Axes axes;
  for (int i = 0; i < shape.rank(); ++i) {
    if (flags.data<bool>()[i]) axes.push_back(i);
  }
  return Reverse(EnsureShape(node.input(0), shape), axes);
}

}  // namespace

void AddRearrangeLowerings(Lowerings& ops) {
  ops.Lower("BroadcastTo", [](Value x, Value shape) { return BroadcastTo(x, shape); });
  // Old graphs give a vector's size as a scalar, and the value as a vector of one.
  ops.Lower("Fill", [](Value shape, Value value) {
    return Fill(shape.rank() == 0 ? Flatten(shape) : shape, AsScalar(value));
  });
  ops.Lower("Empty", [](SourceNode& node) { return Zeros(node.input(0), node.Type("dtype")); });
  ops.Lower("ZerosLike", ZerosLike);
  ops.Lower("OnesLike", OnesLike);
  ops.Lower("Tile", [](Value x, Value multiples) { return Tile(x, multiples); });
  ops.Lower("TileGrad",
            [](Value tiled, Value multiples) {
              return SumTiles(tiled, multiples, ShapeOf(tiled) / Int64(multiples));
            },
            {.needs = {.ranks = true}});
  ops.Lower("Pad", [](Value x, Value paddings) { return Pad(x, paddings, ZeroOf(x.builder(), x.dtype())); });
  ops.Lower("PadV2", [](Value x, Value paddings, Value scalar) { return Pad(x, paddings, scalar); });

  const LowerOptions constant_axes = {.needs = {.constants = {1}}};
  ops.Lower(
      "Transpose", [](SourceNode& node) { return Transpose(node.input(0), ConstantAxes(node, 1, "perm")); },
      constant_axes);
  ops.Lower(
      "ConjugateTranspose",
      [](SourceNode& node) { return Conj(Transpose(node.input(0), ConstantAxes(node, 1, "perm"))); },
      constant_axes);
  ops.Lower("Reverse", LowerReverse, constant_axes);
  ops.Lower(
      "ReverseV2", [](SourceNode& node) { return Reverse(node.input(0), ConstantAxes(node, 1, "axis")); },
      constant_axes);
}

}  // namespace runnel
