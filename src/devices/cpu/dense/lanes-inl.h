// Loads and stores of a vector's first lanes, which touch no memory beyond them.

#if defined(RUNNEL_CPU_DENSE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_DENSE_LANES_INL_H
#undef RUNNEL_CPU_DENSE_LANES_INL_H
#else
#define RUNNEL_CPU_DENSE_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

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

HWY_INLINE Vector Clamp(Vector x, Vector low, Vector high) {
  return math::AtMost(math::AtLeast(x, low), high);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
