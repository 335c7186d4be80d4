// Lowerings onto the ops of ops/random/bounded_normal.cc.
#include "ops/random/bounded_normal.h"

#include <Eigen/Core>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

Value CountOf(Value shape) { return ReduceAll(ReduceKind::kProd, Cast(shape, DType::kInt64)); }

// TensorFlow has no kernel for bfloat16, which is sampled as float32.
Value Sample(Values inputs, bool interleaved) {
  const DType dtype = inputs.back().dtype();
  for (Value& input : inputs) {
    if (input.dtype() == DType::kBFloat16) input = Cast(input, DType::kFloat32);
  }
  return Cast(ApplyHost("RandomBoundedNormal", inputs, {{"interleaved", interleaved}}), dtype);
}

// The parameters go with the first axis.
Value LowerStateful(SourceNode& node) {
  const Value shape = node.input(0);
  const Value size = CountOf(shape);
  const Value rows = Cast(Gather(shape, IntScalar(node.builder(), 0)), DType::kInt64);
  Value length = size / Maximum(rows, 1);
  if (node.input("minvals").rank() == 0 && node.input("maxvals").rank() == 0) {
    constexpr int kSharedRunLength = 100;  // When all the rows have the same parameters.
    const Value sets = CountOf(ShapeOf(node.input("means") + node.input("stdevs")));
    length = Select(Equal(sets, ScalarLike(sets, 1)), ScalarLike(length, kSharedRunLength), length);
  }
  const Value stream = StreamOf(node, Source::kNode, [&] {
    const Value runs = (size + length - 1) / Maximum(length, 1);
    return runs * (length + 3) * (2 * kMaxTries) / 4;
  });
  Values inputs = {stream, shape, length};
  inputs.insert(inputs.end(), node.inputs().begin() + 1, node.inputs().end());
  return Sample(inputs, /*interleaved=*/false);
}

// The parameters broadcast to the last axes.
Value LowerStateless(SourceNode& node) {
  const Value shape = node.input(0);
  const Value sets = ShapeOf(node.input(2) + node.input(3) + node.input(4) + node.input(5));
  Values inputs = {ApplyHost("SeedRandomStream", {node.input("seed")}), shape,
                   CountOf(shape) / Maximum(CountOf(sets), 1)};
  for (int i = 2; i < std::ssize(node.inputs()); ++i) inputs.push_back(BroadcastTo(node.input(i), sets));
  return Sample(inputs, /*interleaved=*/true);
}

}  // namespace

void AddBoundedNormalLowerings(Lowerings& ops) {
  ops.Lower("ParameterizedTruncatedNormal", LowerStateful,
            {.needs = {.ranks = true}, .effect = Effect::kReads});
  ops.Lower("StatelessParameterizedTruncatedNormal", LowerStateless);
}

}  // namespace runnel
