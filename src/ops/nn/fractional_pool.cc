// Fractional pooling (Graham, 2014), whose regions have random sizes that average a ratio such as 1.44.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/define.h"
#include "ops/nn/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

// The core op PoolingRegions(stream, shape of the images) gives the edges of the regions along the rows, and
// along the columns. Its draws follow TensorFlow's.
struct PoolingRegions {
  std::vector<float> ratios;
  bool pseudo_random;

  static PoolingRegions Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Output(DType::kInt64);
    node.Output(DType::kInt64);
    const auto& ratios = node.Get<std::vector<float>>("pooling_ratio");
    Require(ratios.size() == 4, "pooling_ratio must have 4 entries, not ", ratios.size());
    for (const float ratio : ratios)
      Require(ratio >= 1, "a pooling ratio must be 1 or more, but one is ", ratio);
    if (ratios[0] != 1 || ratios[3] != 1)
      Throw(Unimplemented("pooling_ratio must be 1 along the batch and the channels"));
    return {ratios, node.Bool("pseudo_random")};
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*stream*/, const Operand& shape) const {
    ASSIGN_OR_RETURN(const Shape images, shape.AsShape());
    std::vector<Shape> edges(2, Shape::OfRank(1));
    for (const int axis : {1, 2}) {
      const int64_t length = DimOrUnknown(images, axis);
      if (!Known(length)) continue;
      const float regions = std::floor(static_cast<float>(length) / ratios[axis]);
      if (regions < 1 || length > std::numeric_limits<int32_t>::max())
        return Invalid("an axis of size ", length, " cannot shrink by ", ratios[axis]);
      edges[axis - 1][0] = std::min(static_cast<int64_t>(regions), length) + 1;
    }
    return edges;
  }

  absl::Status Run(Context& /*context*/, const Tensor& stream, const Tensor& shape, Outputs edges) const {
    ASSIGN_OR_RETURN(Philox blocks, PhiloxOf(stream));
    for (const int axis : {1, 2}) {
      const std::span<int64_t> cuts = edges[axis - 1].mutable_values<int64_t>();
      PhiloxWords words(blocks);
      (pseudo_random ? CutEvenly : CutAtRandom)(words, IntAt(shape, axis), cuts);
      blocks.Skip(pseudo_random ? 1 : CeilDiv(std::ssize(cuts) - 1, 4));
    }
    return absl::OkStatus();
  }

  // Shuffles regions of the two sizes nearest to the ratio.
  static void CutAtRandom(PhiloxWords& words, int64_t length, std::span<int64_t> cuts) {
    const std::span<int64_t> sizes = cuts.subspan(1);
    const int64_t count = std::ssize(sizes);
    for (int64_t i = 0; i < count; ++i) sizes[i] = length / count + (i < length % count ? 1 : 0);
    for (int64_t i = 0; i + 1 < count; ++i) std::swap(sizes[i], sizes[i + words() % (count - i)]);
    cuts[0] = 0;
    std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
  }

  // Rounds an even grid with a random phase, limited so that the first and last regions have those sizes too.
  static void CutEvenly(PhiloxWords& words, int64_t length, std::span<int64_t> cuts) {
    const auto count = static_cast<double>(cuts.size() - 1), total = static_cast<double>(length);
    const double ratio = total / count, least = std::floor(ratio);
    const double phase = NextUniform<double>(words) *
                         std::min((least + 2) / ratio - 1, (total + 1 - least) / ratio - (count - 1));
    for (size_t i = 1; i < cuts.size(); ++i)
      cuts[i] = static_cast<int64_t>(std::ceil(ratio * (static_cast<double>(i) + phase))) - 1;
    cuts.front() = 0;
    cuts.back() = length;
  }
};

}  // namespace

void RegisterFractionalPoolOps(OpRegistry& ops) { ops.Private<PoolingRegions>("PoolingRegions"); }

}  // namespace runnel
