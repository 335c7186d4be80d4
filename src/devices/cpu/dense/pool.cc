// Max and average pooling.
#include <algorithm>
#include <limits>

#include "core/status.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/dense/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/pool.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// The inputs that a window covers along one axis.
struct Covered {
  Covered(const Axis& axis, int64_t output)
      : begin(std::max<int64_t>(output * axis.stride - axis.before, 0)),
        end(std::clamp(output * axis.stride - axis.before + axis.taps, begin, std::max(axis.input, begin))) {}
  int64_t size() const { return end - begin; }

  int64_t begin, end;
};

// `seed` is what a maximum starts from, or a sum's divisor.
template <bool kMax, int kVectors>
HWY_INLINE void PoolChannels(const Sweep& sweep, const Covered (&window)[3], float seed, const float* image,
                             int64_t count, float* out) {
  Vector results[kVectors];
  HWY_UNROLL(4)
  for (Vector& result : results) result = hn::Set(kFloats, kMax ? seed : 0);
  for (int64_t z = window[0].begin; z < window[0].end; ++z) {
    for (int64_t y = window[1].begin; y < window[1].end; ++y) {
      const int64_t line = (z * sweep.height().input + y) * sweep.width().input;
      for (int64_t x = window[2].begin; x < window[2].end; ++x) {
        const float* pixel = image + (line + x) * sweep.channels;
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          const Vector value = LoadUpTo(pixel + v * kLanes, count);
          // As in TensorFlow, a maximum passes over NaN.
          results[v] = kMax ? math::AtLeast(results[v], value) : hn::Add(results[v], value);
        }
      }
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    StoreUpTo(kMax ? results[v] : hn::Div(results[v], hn::Set(kFloats, seed)), out + v * kLanes, count);
  }
}

template <bool kMax>
HWY_INLINE void PoolPixel(const Sweep& sweep, const Covered (&window)[3], float seed, const float* image,
                          float* out) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= sweep.channels; c += 4 * kLanes) {
    PoolChannels<kMax, 4>(sweep, window, seed, image + c, kLanes, out + c);
  }
  for (; c < sweep.channels; c += kLanes) {
    PoolChannels<kMax, 1>(sweep, window, seed, image + c, sweep.channels - c, out + c);
  }
}

// Lines are numbered through the whole batch. Padding counts as zeros, or else is left out.
void PoolLine(const Sweep& shared, bool is_max, bool zeros, int64_t line, const float* images, float* out) {
  const Sweep sweep = shared;  // No store can change a copy.
  const Axis &depth = sweep.depth(), &height = sweep.height(), &width = sweep.width();
  const int64_t plane = line / height.output;
  const float* image =
      images + plane / depth.output * depth.input * height.input * width.input * sweep.channels;
  const Covered zs(depth, plane % depth.output), ys(height, line % height.output);
  out += line * width.output * sweep.channels;
  for (int64_t x = 0; x < width.output; ++x, out += sweep.channels) {
    const Covered window[] = {zs, ys, {width, x}};
    const int64_t covered = zs.size() * ys.size() * window[2].size();
    if (is_max) {
      const float least = zeros && covered < sweep.taps() ? 0 : std::numeric_limits<float>::lowest();
      PoolPixel<true>(sweep, window, least, image, out);
    } else {
      PoolPixel<false>(sweep, window, static_cast<float>(zeros ? sweep.taps() : covered), image, out);
    }
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(PoolLine);

namespace {

class Pooling final : public FastPath {
 public:
  Pooling(SlidingWindow window, std::vector<int64_t> sizes, bool is_max)
      : window_(std::move(window)), sizes_(std::move(sizes)), is_max_(is_max) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor& images = inputs[0];
    const std::optional<Sweep> sweep = window_.Over(images.shape(), sizes_);
    if (!sweep) return absl::OkStatus();
    ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, sweep->OutputShape(sweep->channels)));
    const int threads = ThreadsFor(
        context, kFlopsPerLoad * static_cast<double>(output.size()) * static_cast<double>(sweep->taps()));
    const bool zeros = window_.has_zeros();
    return RunTasks(context, threads, sweep->pixels() / sweep->width().output, [&](int64_t line) {
      HWY_DYNAMIC_DISPATCH(PoolLine)
      (*sweep, is_max_, zeros, line, images.data<float>(), output.mutable_data<float>());
    });
  }

 private:
  SlidingWindow window_;
  std::vector<int64_t> sizes_;
  bool is_max_;
};

}  // namespace

void ClaimPool(Fusion fusion, int node) {
  fusion.Take(node);
  const auto& [kind, pool] = *fusion.node(node).As<op::Pool>();
  SlidingWindow window(pool.window);
  const Edge image = fusion.node(node).inputs[0];
  fusion.AddInput(window.has_padding() ? image : window.AbsorbPad(fusion, image));
  fusion.AddLabel(kind == PoolKind::kMax ? "max_pool" : "average_pool");
  fusion.Commit({node, 0}, std::make_unique<Pooling>(std::move(window), pool.sizes, kind == PoolKind::kMax));
}

}  // namespace runnel::cpu::dense
#endif
