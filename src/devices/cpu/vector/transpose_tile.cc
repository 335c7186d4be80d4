#include "devices/cpu/vector/transpose_tile.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/transpose_tile.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// In each of these, the last block of a ragged side overlaps the one before it.
constexpr int64_t kSide = 4;
constexpr hn::FixedTag<float, kSide> kTag;
using Floats = hn::Vec<decltype(kTag)>;

void TransposeSquares(const float* x, int64_t x_stride, int64_t rows, int64_t columns, float* y,
                      int64_t y_stride) {
  for (int64_t j = 0; j < columns; j += kSide) {
    const int64_t column = std::min(j, columns - kSide);
    for (int64_t i = 0; i < rows; i += kSide) {
      const int64_t row = std::min(i, rows - kSide);
      const float* from = x + row * x_stride + column;
      const Floats r0 = hn::LoadU(kTag, from);
      const Floats r1 = hn::LoadU(kTag, from + x_stride);
      const Floats r2 = hn::LoadU(kTag, from + 2 * x_stride);
      const Floats r3 = hn::LoadU(kTag, from + 3 * x_stride);
      const Floats low_even = hn::InterleaveLower(kTag, r0, r2);
      const Floats low_odd = hn::InterleaveLower(kTag, r1, r3);
      const Floats high_even = hn::InterleaveUpper(kTag, r0, r2);
      const Floats high_odd = hn::InterleaveUpper(kTag, r1, r3);
      float* to = y + column * y_stride + row;
      hn::StoreU(hn::InterleaveLower(kTag, low_even, low_odd), kTag, to);
      hn::StoreU(hn::InterleaveUpper(kTag, low_even, low_odd), kTag, to + y_stride);
      hn::StoreU(hn::InterleaveLower(kTag, high_even, high_odd), kTag, to + 2 * y_stride);
      hn::StoreU(hn::InterleaveUpper(kTag, high_even, high_odd), kTag, to + 3 * y_stride);
    }
  }
}

// From pixels of two or three channels to planes.
void Separate(const float* x, int64_t pixels, int64_t channels, float* y, int64_t y_stride) {
  for (int64_t i = 0; i < pixels; i += kSide) {
    const int64_t pixel = std::min(i, pixels - kSide);
    Floats first;
    Floats second;
    if (channels == 2) {
      hn::LoadInterleaved2(kTag, x + 2 * pixel, first, second);
    } else {
      Floats third;
      hn::LoadInterleaved3(kTag, x + 3 * pixel, first, second, third);
      hn::StoreU(third, kTag, y + 2 * y_stride + pixel);
    }
    hn::StoreU(first, kTag, y + pixel);
    hn::StoreU(second, kTag, y + y_stride + pixel);
  }
}

void Interleave(const float* x, int64_t x_stride, int64_t channels, int64_t pixels, float* y) {
  for (int64_t i = 0; i < pixels; i += kSide) {
    const int64_t pixel = std::min(i, pixels - kSide);
    const Floats first = hn::LoadU(kTag, x + pixel);
    const Floats second = hn::LoadU(kTag, x + x_stride + pixel);
    if (channels == 2) {
      hn::StoreInterleaved2(first, second, kTag, y + 2 * pixel);
    } else {
      hn::StoreInterleaved3(first, second, hn::LoadU(kTag, x + 2 * x_stride + pixel), kTag, y + 3 * pixel);
    }
  }
}

}  // namespace
#endif

void TransposeTileImpl(const float* x, int64_t x_stride, int64_t rows, int64_t columns, float* y,
                       int64_t y_stride) {
#if HWY_TARGET != HWY_SCALAR
  if (rows >= kSide && columns >= kSide) return TransposeSquares(x, x_stride, rows, columns, y, y_stride);
  if (rows >= kSide && columns > 1 && x_stride == columns) return Separate(x, rows, columns, y, y_stride);
  if (columns >= kSide && rows > 1 && y_stride == rows) return Interleave(x, x_stride, rows, columns, y);
#endif
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) y[column * y_stride + row] = x[row * x_stride + column];
  }
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu {

HWY_EXPORT(TransposeTileImpl);

void TransposeTile(const float* x, int64_t x_stride, int64_t rows, int64_t columns, float* y,
                   int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(TransposeTileImpl)(x, x_stride, rows, columns, y, y_stride);
}

}  // namespace runnel::cpu
#endif
