// Lowerings onto the ops of ops/random/streams.cc.
#include "frontends/tensorflow/lowerings/random/streams.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/xla_samplers.h"
#include "ops/array/rules.h"
#include "ops/host/attr_proto.h"
#include "ops/random/streams.h"
#include "ops/tpu/register.h"

namespace runnel {
namespace {

Value AlgorithmConst(Builder& builder) { return IntScalar(builder, kPhilox, DType::kInt32); }

Values LowerKeyAndCounter(SourceNode& node) {
  Builder& builder = node.builder();
  const Values parts = Split(ApplyHost("SeedRandomStream", node.inputs()), 0, 2, IntsConst(builder, {2, 1}));
  Values outputs = {parts[1], parts[0], AlgorithmConst(builder)};
  outputs.resize(node.output_dtypes().size());
  return outputs;
}

// Gives the earlier state. Threefry's is a counter and a key, and is padded to the length of Philox's.
Value SkipGenerator(const SourceNode& node) {
  if (IsThreefry(node.input(1))) {
    const Value state = ReadVariable(node.input(0), DType::kInt64);
    const Value is_counter = Equal(Iota(DimOf(state, 0)), ScalarLike(state, 0));
    AssignVariable(node.input(0),
                   Select(is_counter, state + Cast(node.input(2), DType::kInt64) * kBlocksPerOutput, state));
    return Concat({Gather(state, IntsConst(node.builder(), {0, 1})), IntsConst(node.builder(), {0})}, 0);
  }
  return StreamOf(node, Source::kGenerator,
                  [&] { return Cast(node.input(2), DType::kInt64) * kBlocksPerOutput; });
}

}  // namespace

Value StreamOf(const SourceNode& node, Source source, FunctionRef<Value()> blocks) {
  if (source == Source::kSeed) return ApplyHost("SeedRandomStream", {node.input("seed")});
  if (source == Source::kKey) {
    return ApplyHost("KeyRandomStream", {node.input("key"), node.input("counter"), node.input("alg")});
  }
  if (source == Source::kNode) {
    // Each replica takes a part of the node's stream.
    const int64_t replicas = node.GetOr(kReplicas, int64_t{1});
    Require(replicas >= 1 && replicas <= kMostReplicas, "there cannot be ", replicas, " replicas");
    Values streams(replicas);
    for (Value& stream : streams)
      stream = ApplyHost("NodeRandomStream", {blocks()},
                         {{"seed", node.Int("seed")}, {"seed2", node.Int("seed2")}});
    return replicas == 1 ? streams[0] : Apply(OpId::kReplicatedInput, streams);
  }
  // This one op is from before there was a choice.
  const Value algorithm =
      node.op() == "StatefulStandardNormal" ? AlgorithmConst(node.builder()) : node.input(1);
  return ApplyHost("GeneratorRandomStream", {node.input(0), algorithm, blocks()});
}

void AddStreamsLowerings(Lowerings& ops) {
  ops.Lower("StatelessRandomGetKeyCounter", LowerKeyAndCounter);
  ops.Lower("StatelessRandomGetKeyCounterAlg", LowerKeyAndCounter);
  ops.Lower("StatelessRandomGetAlg", [](SourceNode& node) { return AlgorithmConst(node.builder()); });
  ops.Lower("RngReadAndSkip", [](SourceNode& node) { return Cast(SkipGenerator(node), DType::kInt64); });
  ops.Lower("RngSkip", [](SourceNode& node) {
    SkipGenerator(node);
    return Values{};
  });
}

}  // namespace runnel
