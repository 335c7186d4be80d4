#include "devices/cpu/dense/depthwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/depthwise.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// Adds one line of the filter. With a known width, each input is loaded once for all the windows that hold
// it.
template <int kWidth, int kStride, int kPixels>
HWY_INLINE void AddLine(const DepthwiseLine& line, const float* from, const float* filter,
                        Vector (&sums)[kPixels][1]) {
  if constexpr (kWidth == 0) {
    for (int64_t tap = 0; tap < line.width; ++tap) {
      const Vector weight = hn::LoadU(kFloats, filter + tap * line.tap_stride);
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const float* input = from + (pixel * line.stride + tap * line.dilation) * line.pixel_stride;
        sums[pixel][0] = hn::MulAdd(hn::LoadU(kFloats, input), weight, sums[pixel][0]);
      }
    }
  } else {
    Vector weights[kWidth];
    HWY_UNROLL(8)
    for (int tap = 0; tap < kWidth; ++tap) weights[tap] = hn::LoadU(kFloats, filter + tap * line.tap_stride);
    HWY_UNROLL(20)
    for (int x = 0; x < (kPixels - 1) * kStride + kWidth; ++x, from += line.pixel_stride) {
      const Vector input = hn::LoadU(kFloats, from);
      HWY_UNROLL(8)
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = x - pixel * kStride;
        if (tap >= 0 && tap < kWidth) sums[pixel][0] = hn::MulAdd(input, weights[tap], sums[pixel][0]);
      }
    }
  }
}

template <int kWidth, int kStride, int kPixels>
HWY_NOINLINE void ConvolvePixels(const DepthwiseLine& shared, int64_t first) {
  const DepthwiseLine line = shared;  // No store can change a copy.
  const Vector low = hn::Set(kFloats, line.bounds.low), high = hn::Set(kFloats, line.bounds.high);
  const int64_t start = first * line.stride * line.pixel_stride;
  for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
    const int64_t count = line.channels - channel;
    Vector sums[kPixels][1];
    HWY_UNROLL(8)
    for (auto& sum : sums) sum[0] = hn::Zero(kFloats);
    for (int64_t y = 0; y < line.height; ++y) {
      AddLine<kWidth, kStride>(line, line.lines[y] + start + channel,
                               line.filter + y * line.width * line.tap_stride + channel, sums);
    }
    FinishColumns(sums, line.steps.At(channel), line.bias ? line.bias + channel : nullptr, count);
    float* out = line.out + first * line.out_stride + channel;
    HWY_UNROLL(8)
    for (int pixel = 0; pixel < kPixels; ++pixel, out += line.out_stride) {
      StoreUpTo(Clamp(sums[pixel][0], low, high), out, count);
    }
  }
}

template <int kWidth, int kStride>
void ConvolveBlocks(const DepthwiseLine& line) {
  // Pixels at a time. Seven divides the widths of the usual networks, and leaves registers for five taps.
  constexpr int kLong = 7, kShort = 4;
  int64_t done = 0;
  // The last block may overlap the one before.
  for (; line.pixels >= kLong && line.pixels - done > kShort; done += kLong) {
    ConvolvePixels<kWidth, kStride, kLong>(line, std::min(done, line.pixels - kLong));
  }
  for (; line.pixels >= kShort && done < line.pixels; done += kShort) {
    ConvolvePixels<kWidth, kStride, kShort>(line, std::min(done, line.pixels - kShort));
  }
  for (; done < line.pixels; ++done) ConvolvePixels<0, 0, 1>(line, done);
}

void ConvolveAnyLine(const DepthwiseLine& line) {
  if constexpr (kLanes > 1) {
    const auto is = [&](int width, int stride) {
      return line.width == width && line.stride == stride && line.dilation == 1;
    };
    if (is(3, 1)) return ConvolveBlocks<3, 1>(line);
    if (is(3, 2)) return ConvolveBlocks<3, 2>(line);
    if (is(5, 1)) return ConvolveBlocks<5, 1>(line);
    if (is(5, 2)) return ConvolveBlocks<5, 2>(line);
    if (is(7, 1)) return ConvolveBlocks<7, 1>(line);
  }
  ConvolveBlocks<0, 0>(line);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(ConvolveAnyLine);

void ConvolveLine(const DepthwiseLine& line) { HWY_DYNAMIC_DISPATCH(ConvolveAnyLine)(line); }

}  // namespace runnel::cpu::dense
#endif
