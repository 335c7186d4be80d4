// The short lowerings onto the ops of ops/random/.
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/random/streams.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// The counts are an attribute, or the last column of a file. A shard has every so many classes.
std::vector<float> UnigramWeights(const SourceNode& node) {
  std::vector<float> counts = node.Get<std::vector<float>>("unigrams");
  const std::string& path = node.String("vocab_file");
  Require(counts.empty() != path.empty(), "it needs either unigrams or a vocab_file");
  const std::string file = path.empty() ? "" : OrThrow(ReadWithinBudget(node.builder().context(), path));
  for (const absl::string_view line : absl::StrSplit(file, '\n', absl::SkipWhitespace()))
    Require(absl::SimpleAtof(line.substr(line.rfind(',') + 1), &counts.emplace_back()), path, ": the line ",
            Quoted({line.data(), line.size()}), " does not end in a number");
  const int64_t shards = node.Int("num_shards"), shard = node.Int("shard"),
                reserved = node.Int("num_reserved_ids");
  Require(shard >= 0 && shard < shards && reserved >= 0 && reserved / shards <= node.Int("range_max"),
          "the shard or the number of reserved ids is out of range");
  const int64_t own_reserved = CeilDiv(std::max<int64_t>(reserved - shard, 0), shards);
  OrThrow(TextBudget(node.builder().context()).Take(MultiplyDims(own_reserved, sizeof(float))));
  std::vector<float> weights(own_reserved);
  // As in TensorFlow, the ids go on from the number of this shard's reserved ones.
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    if ((own_reserved + i) % shards == shard)
      weights.push_back(std::pow(counts[i], node.Float("distortion")));
  }
  return weights;
}

Values LowerSampler(SourceNode& node) {
  const Value stream = StreamOf(node, Source::kNode, [&] {
    constexpr int64_t kBlocksPerSample = 512;
    return IntScalar(node.builder(), node.Int("num_sampled")) * kBlocksPerSample;
  });
  Attrs attrs = node.attrs().With("log_uniform", node.op().starts_with("Log"));
  if (node.op().starts_with("Fixed")) attrs = attrs.With("weights", UnigramWeights(node));
  return node.builder().AddHost("RandomCandidates", {stream, node.input(0)}, attrs);
}

}  // namespace

void AddOtherRandomLowerings(Lowerings& ops) {
  for (const char* name :
       {"UniformCandidateSampler", "LogUniformCandidateSampler", "FixedUnigramCandidateSampler"})
    ops.Lower(name, LowerSampler);
}

}  // namespace runnel
