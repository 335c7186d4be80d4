// The short lowerings onto the ops of ops/random/.
#include <cfloat>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

Values LowerSampler(SourceNode& node) {
  const Value stream = StreamOf(node, Source::kNode, [&] {
    constexpr int64_t kBlocksPerSample = 512;
    return IntScalar(node.builder(), node.Int("num_sampled")) * kBlocksPerSample;
  });
  return node.builder().AddHost("RandomCandidates", {stream, node.input(0)},
                                node.attrs().With("log_uniform", node.op().starts_with("Log")));
}

}  // namespace

void AddOtherRandomLowerings(Lowerings& ops) {
  ops.Lower("UniformCandidateSampler", LowerSampler);
  ops.Lower("LogUniformCandidateSampler", LowerSampler);
}

}  // namespace runnel
