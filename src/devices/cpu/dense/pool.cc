// Max and average pooling, and the gradient of the first.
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

// Adds each window's cotangent to its first maximum, for one image. `dx` starts as zeros.
void SpreadToMaxima(const Sweep& shared, const float* x, const float* dy, float* dx) {
  const Sweep sweep = shared;  // No store can change a copy.
  const int64_t channels = sweep.channels;
  for (int64_t pixel = 0; pixel < sweep.height().output * sweep.width().output; ++pixel, dy += channels) {
    const Covered ys(sweep.height(), pixel / sweep.width().output),
        xs(sweep.width(), pixel % sweep.width().output);
    for (int64_t c = 0; c < channels; c += kLanes) {
      const int64_t count = channels - c;
      const auto for_each_input = [&](auto visit) HWY_ATTR {
        Vector number = hn::Zero(kFloats);
        for (int64_t y = ys.begin; y < ys.end; ++y) {
          for (int64_t i = xs.begin; i < xs.end; ++i, number = hn::Add(number, hn::Set(kFloats, 1)))
            visit((y * sweep.width().input + i) * channels + c, number);
        }
      };
      Vector best = LoadUpTo(x + (ys.begin * sweep.width().input + xs.begin) * channels + c, count);
      Vector winner = hn::Zero(kFloats);
      for_each_input([&](int64_t offset, Vector number) HWY_ATTR {
        const Vector value = LoadUpTo(x + offset, count);
        winner = hn::IfThenElse(hn::Gt(value, best), number, winner);
        best = hn::IfThenElse(hn::Gt(value, best), value, best);
      });
      const Vector share = LoadUpTo(dy + c, count);
      for_each_input([&](int64_t offset, Vector number) HWY_ATTR {
        StoreUpTo(hn::Add(LoadUpTo(dx + offset, count), hn::IfThenElseZero(hn::Eq(winner, number), share)),
                  dx + offset, count);
      });
    }
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(PoolLine);
HWY_EXPORT(SpreadToMaxima);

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

class MaxPoolGradient final : public FastPath {
 public:
  explicit MaxPoolGradient(const PoolWindow& pool) : window_(pool.window), sizes_(pool.sizes) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    constexpr int64_t kMostTaps = 1 << 24;  // They are counted in a float.
    const Tensor &x = inputs[0], &dy = inputs[1];
    const std::optional<Sweep> sweep = window_.Over(x.shape(), sizes_);
    if (!sweep || sweep->taps() > kMostTaps || sweep->OutputShape(sweep->channels) != dy.shape())
      return absl::OkStatus();
    ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, x.shape()));
    const int threads = ThreadsFor(
        context, 2 * kFlopsPerLoad * static_cast<double>(dy.size()) * static_cast<double>(sweep->taps()));
    // Windows overlap, so one thread takes a whole image.
    return RunTasks(context, threads, sweep->batch, [&](int64_t image) {
      const int64_t size = x.size() / sweep->batch;
      float* const dx = output.mutable_data<float>() + image * size;
      std::fill_n(dx, size, 0.0F);
      HWY_DYNAMIC_DISPATCH(SpreadToMaxima)
      (*sweep, x.data<float>() + image * size, dy.data<float>() + image * (dy.size() / sweep->batch), dx);
    });
  }

 private:
  SlidingWindow window_;
  std::vector<int64_t> sizes_;
};

}  // namespace

void ClaimMaxPoolGrad(Fusion fusion, int node) {
  const PoolWindow& pool = fusion.node(node).As<op::MaxPoolGrad>()->pool;
  if (pool.sizes.size() > 2) return;  // With three axes, all that nearly tie get the cotangent.
  fusion.Take(node);
  for (const Edge input : fusion.node(node).inputs) fusion.AddInput(input);
  fusion.AddLabel("max_pool_grad");
  fusion.Commit({node, 0}, std::make_unique<MaxPoolGradient>(pool));
}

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
