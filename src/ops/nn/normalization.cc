// Ops that work channel by channel: biases, batch normalisation and local response normalisation.
#include <algorithm>

#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/register.h"

namespace runnel {
namespace {

// Sums each element with those within "radius" of it along the last axis.
struct NeighborSum {
  int64_t radius;

  static NeighborSum Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    Require(node.Int("radius") >= 0, "the radius cannot be ", node.Int("radius"));
    return {node.Int("radius")};
  }

  static absl::StatusOr<Shape> Infer(const Shape& x) {
    RETURN_IF_ERROR(RequireRankAtLeast(x, 1, "the input"));
    return x;
  }

  absl::Status Run(Context& context, const Tensor& x, Tensor& y) const {
    if (x.size() == 0) return absl::OkStatus();
    const int64_t channels = x.shape().back(), reach = std::min(radius, channels - 1);
    const double row_cost = static_cast<double>(channels) * static_cast<double>(reach + 1) * 0.4;
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      return ParallelEach(context, x.size() / channels, row_cost, [&](int64_t row) {
        const T* from = x.data<T>() + row * channels;
        T* to = y.mutable_data<T>() + row * channels;
        std::copy_n(from, channels, to);
        for (int64_t shift = 1; shift <= reach; ++shift) {
          ForEachLane(channels - shift, [=](int64_t c) { to[c] += from[c + shift]; });
          ForEachLane(channels - shift, [=](int64_t c) { to[c + shift] += from[c]; });
        }
      });
    });
  }

  void Grad(Backward& backward) const {
    backward.Add(0, ApplyHost("NeighborSum", {backward.cotangent()}, {{"radius", radius}}));
  }
};

}  // namespace

void RegisterNormalizations(OpRegistry& ops) { ops.Private<NeighborSum>("NeighborSum", {.widens = true}); }

}  // namespace runnel
