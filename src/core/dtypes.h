// Sets of dtypes, and going from a dtype to its C++ type.
#pragma once

#include <complex>
#include <cstdint>
#include <string>

#include "core/status.h"
#include "runnel/dtype.h"

namespace runnel {

struct DTypeSet {
  constexpr DTypeSet(DType dtype) : bits(uint32_t{1} << static_cast<int>(dtype)) {}
  constexpr explicit DTypeSet(uint32_t mask) : bits(mask) {}
  constexpr bool contains(DType dtype) const { return (bits & DTypeSet(dtype).bits) != 0; }
  std::string ToString() const;  // "float32, float64 or int32".
  uint32_t bits;
};
constexpr DTypeSet operator|(DTypeSet a, DTypeSet b) { return DTypeSet(a.bits | b.bits); }
constexpr DTypeSet operator|(DType a, DType b) { return DTypeSet(a) | DTypeSet(b); }

inline constexpr DTypeSet kHalves = DType::kFloat16 | DType::kBFloat16;
// Without the halves, which reach a kernel as float32 (see OpTraits::widens).
inline constexpr DTypeSet kFloating = DType::kFloat32 | DType::kFloat64;
inline constexpr DTypeSet kComplex = DType::kComplex64 | DType::kComplex128;
inline constexpr DTypeSet kIndices = DType::kInt32 | DType::kInt64;
inline constexpr DTypeSet kSigned = kIndices | DType::kInt8 | DType::kInt16;
inline constexpr DTypeSet kUnsigned = DType::kUInt8 | DType::kUInt16 | DType::kUInt32 | DType::kUInt64;
inline constexpr DTypeSet kIntegers = kSigned | kUnsigned;
inline constexpr DTypeSet kReal = kFloating | kIntegers;
inline constexpr DTypeSet kNumeric = kReal | kComplex;
inline constexpr DTypeSet kDifferentiable = kFloating | kHalves | kComplex;
// The dtypes whose elements are just their bytes.
inline constexpr DTypeSet kPlain = kNumeric | kHalves | DType::kBool;
inline constexpr DTypeSet kHandles = DType::kResource | DType::kVariant;
inline constexpr DTypeSet kAnyDType = kPlain | kHandles | DType::kString;

template <class T>
inline constexpr bool kIsComplex = kComplex.contains(kDTypeOf<T>);
template <class T>
inline constexpr bool kIsHalf = kHalves.contains(kDTypeOf<T>);

// The dtype of a complex dtype's parts; any other dtype itself.
constexpr DType RealPartOf(DType dtype) {
  return dtype == DType::kComplex64 ? DType::kFloat32 : dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

// Calls `body.operator()<T>()`, which returns a status or nothing, with T the element type of `dtype`:
//   return Dispatch<kFloating>(x.dtype(), [&]<class T>() { ... x.data<T>() ... });
// The body is compiled once for each dtype of the set, so keep it to the inner loop.
template <DTypeSet kSet, class Body>
absl::Status Dispatch(DType dtype, Body&& body) {
#define RUNNEL_DISPATCH_CASE(T)                                                \
  if constexpr (kSet.contains(kDTypeOf<T>)) {                                  \
    if (dtype == kDTypeOf<T>) {                                                \
      if constexpr (std::is_void_v<decltype(body.template operator()<T>())>) { \
        body.template operator()<T>();                                         \
        return absl::OkStatus();                                               \
      } else {                                                                 \
        return body.template operator()<T>();                                  \
      }                                                                        \
    }                                                                          \
  }
  RUNNEL_DISPATCH_CASE(float)
  RUNNEL_DISPATCH_CASE(int32_t)
  RUNNEL_DISPATCH_CASE(int64_t)
  RUNNEL_DISPATCH_CASE(double)
  RUNNEL_DISPATCH_CASE(bool)
  RUNNEL_DISPATCH_CASE(std::string)
  RUNNEL_DISPATCH_CASE(int8_t)
  RUNNEL_DISPATCH_CASE(int16_t)
  RUNNEL_DISPATCH_CASE(uint8_t)
  RUNNEL_DISPATCH_CASE(uint16_t)
  RUNNEL_DISPATCH_CASE(uint32_t)
  RUNNEL_DISPATCH_CASE(uint64_t)
  RUNNEL_DISPATCH_CASE(Float16)
  RUNNEL_DISPATCH_CASE(BFloat16)
  RUNNEL_DISPATCH_CASE(std::complex<float>)
  RUNNEL_DISPATCH_CASE(std::complex<double>)
#undef RUNNEL_DISPATCH_CASE
  return Invalid("dtype ", dtype, " is not supported; expected ", kSet.ToString());
}

}  // namespace runnel
