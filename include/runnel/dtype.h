// The element types of tensors.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/export.h"

namespace runnel {

// The numbers are those of TensorFlow's DataType. Its quantized types load as the integers that store them.
enum class DType : uint8_t {
  kInvalid = 0,
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kResource = 20,  // A handle to mutable state, such as a variable or a table.
  kVariant = 21,   // An immutable value that is not an array, such as a tensor list or a dataset.
  kUInt32 = 22,
  kUInt64 = 23,
};

// IEEE half precision. It only stores: convert to float to compute.
struct RUNNEL_API Float16 {
  Float16() = default;
  explicit Float16(float value);  // Rounds to the nearest, ties to even.
  explicit operator float() const;
  uint16_t bits;
};

// The upper half of a float32. It only stores: convert to float to compute.
struct RUNNEL_API BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);  // Rounds to the nearest, ties to even.
  explicit operator float() const;
  uint16_t bits;
};

// The dtype whose elements are a T, or kInvalid.
template <class T>
inline constexpr DType kDTypeOf = DType::kInvalid;
// clang-format off
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::kInt8;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::kInt16;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::kUInt16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::kUInt32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::kUInt64;
template <> inline constexpr DType kDTypeOf<Float16> = DType::kFloat16;
template <> inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <> inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <> inline constexpr DType kDTypeOf<std::complex<float>> = DType::kComplex64;
template <> inline constexpr DType kDTypeOf<std::complex<double>> = DType::kComplex128;
template <> inline constexpr DType kDTypeOf<std::string> = DType::kString;
// clang-format on

template <class T>
concept ElementType = (kDTypeOf<T> != DType::kInvalid);

// NumPy's spelling: "float32", "uint8", "bool"; and "string", "resource", "variant".
RUNNEL_API std::string_view DTypeName(DType dtype);
RUNNEL_API std::optional<DType> DTypeFromName(std::string_view name);

// The bytes that one element takes in a tensor. For a string that is sizeof(std::string).
RUNNEL_API size_t ElementSize(DType dtype);

}  // namespace runnel
