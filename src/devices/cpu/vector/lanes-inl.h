// Small vector helpers, compiled once for each Highway target.

#if defined(RUNNEL_CPU_VECTOR_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_VECTOR_LANES_INL_H
#undef RUNNEL_CPU_VECTOR_LANES_INL_H
#else
#define RUNNEL_CPU_VECTOR_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "devices/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE::lanes {

using Tag = hn::CappedTag<float, 16>;
using Floats = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kTag);

HWY_INLINE Floats Splat(float value) { return hn::Set(kTag, value); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(kTag, from); }
HWY_INLINE void Store(Floats value, float* to) { hn::StoreU(value, kTag, to); }

// `value` in the first `count` lanes, and `rest` in the others.
HWY_INLINE Floats KeepFirst(int64_t count, Floats value, Floats rest) {
  return hn::IfThenElse(hn::FirstN(kTag, count), value, rest);
}

// These two touch only the first `count` floats, of at most kLanes. The other lanes load as zero.
HWY_INLINE Floats LoadFirst(int64_t count, const float* from) {
#if HWY_MEM_OPS_MIGHT_FAULT
  float copy[kLanes] = {};
  std::copy_n(from, count, copy);
  return Load(copy);
#else
  return hn::MaskedLoad(hn::FirstN(kTag, count), kTag, from);
#endif
}

HWY_INLINE void StoreFirst(int64_t count, Floats value, float* to) {
#if HWY_MEM_OPS_MIGHT_FAULT
  float copy[kLanes];
  Store(value, copy);
  std::copy_n(copy, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(kTag, count), kTag, to);
#endif
}

// NaN if either is.
HWY_INLINE Floats Maximum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(a), a, AtLeast(b, a)); }
HWY_INLINE Floats Minimum(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(a), a, AtMost(b, a)); }

}  // namespace runnel::cpu::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
