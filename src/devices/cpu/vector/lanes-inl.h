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

#include "devices/cpu/vector/instructions.h"
#include "devices/cpu/vector/math64-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE::lanes {

template <class T>
using TagOf = hn::CappedTag<T, kVectorBytes / sizeof(T)>;
template <class T>
using VectorOf = hn::Vec<TagOf<T>>;
template <class T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(TagOf<T>());

using Tag = TagOf<float>;
using Floats = VectorOf<float>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = kLanesOf<float>;

template <class T = float>
HWY_INLINE VectorOf<T> Splat(std::type_identity_t<T> value) {
  return hn::Set(TagOf<T>(), value);
}
template <class V>
HWY_INLINE V Like(V /*model*/, hn::TFromV<V> value) {
  return hn::Set(hn::DFromV<V>(), value);
}
template <class T>
HWY_INLINE VectorOf<T> Load(const T* from) {
  return hn::LoadU(TagOf<T>(), from);
}
template <class T>
HWY_INLINE void Store(VectorOf<T> value, T* to) {
  hn::StoreU(value, TagOf<T>(), to);
}

// `value` in the first `count` lanes, and `rest` in the others.
template <class V>
HWY_INLINE V KeepFirst(int64_t count, V value, V rest) {
  return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count), value, rest);
}

// These two touch only the first `count` elements, of at most a vector. The other lanes load as zero.
template <class T>
HWY_INLINE VectorOf<T> LoadFirst(int64_t count, const T* from) {
#if HWY_MEM_OPS_MIGHT_FAULT
  T copy[kLanesOf<T>] = {};
  std::copy_n(from, count, copy);
  return Load(copy);
#else
  return hn::MaskedLoad(hn::FirstN(TagOf<T>(), count), TagOf<T>(), from);
#endif
}

template <class T>
HWY_INLINE void StoreFirst(int64_t count, VectorOf<T> value, T* to) {
#if HWY_MEM_OPS_MIGHT_FAULT
  T copy[kLanesOf<T>];
  Store(value, copy);
  std::copy_n(copy, count, to);
#else
  hn::BlendedStore(value, hn::FirstN(TagOf<T>(), count), TagOf<T>(), to);
#endif
}

// NaN if either is.
template <class V>
HWY_INLINE V Maximum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(a), a, AtLeast(b, a));
}
template <class V>
HWY_INLINE V Minimum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(a), a, AtMost(b, a));
}

}  // namespace runnel::cpu::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
