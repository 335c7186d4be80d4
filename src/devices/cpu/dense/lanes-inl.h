// Loads and stores of a vector's first lanes, which touch no memory beyond them, and the parts of an
// epilogue.

#if defined(RUNNEL_CPU_DENSE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_DENSE_LANES_INL_H
#undef RUNNEL_CPU_DENSE_LANES_INL_H
#else
#define RUNNEL_CPU_DENSE_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "devices/cpu/dense/epilogue.h"
#include "devices/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace math = cpu::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// `count` is positive, and may be above kLanes. The other lanes are zero.
HWY_INLINE Vector LoadUpTo(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(kFloats, from);
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  HWY_ALIGN float lanes[kLanes] = {};
  std::copy_n(from, count, lanes);
  return hn::Load(kFloats, lanes);
#endif
}

HWY_INLINE void StoreUpTo(Vector values, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(values, kFloats, to);
#if HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(values, hn::FirstN(kFloats, count), kFloats, to);
#else
  HWY_ALIGN float lanes[kLanes];
  hn::Store(values, kFloats, lanes);
  std::copy_n(lanes, count, to);
#endif
}

// Combines the lanes of each of four vectors, in a third of the instructions that one at a time would take.
template <class Op>
HWY_INLINE void ReduceFour(const Vector (&x)[4], [[maybe_unused]] Op op, float* results) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) results[i] = hn::GetLane(x[i]);
#else
  // Within each 128 bits, two rounds of this transpose the vectors and combine their lanes.
  const auto fold = [op](Vector a, Vector b) HWY_ATTR {
    return op(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
  };
  HWY_ALIGN float parts[kLanes];
  hn::Store(fold(fold(x[0], x[2]), fold(x[1], x[3])), kFloats, parts);
  const hn::Full128<float> d;
  auto result = hn::Load(d, parts);
  HWY_UNROLL(4)
  for (int first = 4; first < kLanes; first += 4) result = op(result, hn::Load(d, parts + first));
  hn::StoreU(result, d, results);
#endif
}

HWY_INLINE void SumFour(const Vector (&x)[4], float* sums) {
  ReduceFour(
      x, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); }, sums);
}

// Takes the line from another core's cache at once, where a read would leave it shared until the store.
HWY_INLINE void PrefetchToWrite(const float* address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin would need a target of its own.
#else
  __builtin_prefetch(address, 1);
#endif
}

// sums = op(sums, a value for each column), for rows of `width` columns that end in their last vector.
template <int kRows, int kVectors, class Op>
HWY_INLINE void CombineColumns(Vector (&sums)[kRows][kVectors], const float* values, int64_t width, Op op) {
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    const Vector operand = LoadUpTo(values + v * kLanes, v < kVectors - 1 ? kLanes : width - v * kLanes);
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) sums[r][v] = op(sums[r][v], operand);
  }
}

// Applies the steps and then the bias, which may be null.
template <int kRows, int kVectors>
HWY_INLINE void FinishColumns(Vector (&sums)[kRows][kVectors], const ColumnSteps& steps, const float* bias,
                              int64_t width) {
  const auto add = [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); };
  if (HWY_UNLIKELY(!steps.list.empty())) {
    for (const ColumnStep& step : steps.list) {
      const float* values = step.values.data() + steps.first_column;
      if (step.kind == ColumnStep::Kind::kAdd) {
        CombineColumns(sums, values, width, add);
      } else if (step.kind == ColumnStep::Kind::kMultiply) {
        CombineColumns(sums, values, width, [](Vector a, Vector b) HWY_ATTR { return hn::Mul(a, b); });
      } else {
        CombineColumns(sums, values, width, [](Vector a, Vector b) HWY_ATTR { return hn::Div(a, b); });
      }
    }
  }
  if (bias != nullptr) CombineColumns(sums, bias, width, add);
}

HWY_INLINE Vector Clamp(Vector x, Vector low, Vector high) {
  return math::AtMost(math::AtLeast(x, low), high);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
