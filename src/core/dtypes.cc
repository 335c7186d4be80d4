#include "core/dtypes.h"

#include <array>
#include <bit>
#include <cmath>

#include "core/object.h"

namespace runnel {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size = 0;
};

constexpr std::array<DTypeFacts, 32> kFacts = [] {
  std::array<DTypeFacts, 32> facts{};
  auto set = [&](DType dtype, std::string_view name, size_t size) {
    facts[static_cast<int>(dtype)] = {name, size};
  };
  set(DType::kBool, "bool", 1);
  set(DType::kInt8, "int8", 1);
  set(DType::kInt16, "int16", 2);
  set(DType::kInt32, "int32", 4);
  set(DType::kInt64, "int64", 8);
  set(DType::kUInt8, "uint8", 1);
  set(DType::kUInt16, "uint16", 2);
  set(DType::kUInt32, "uint32", 4);
  set(DType::kUInt64, "uint64", 8);
  set(DType::kFloat16, "float16", 2);
  set(DType::kBFloat16, "bfloat16", 2);
  set(DType::kFloat32, "float32", 4);
  set(DType::kFloat64, "float64", 8);
  set(DType::kComplex64, "complex64", 8);
  set(DType::kComplex128, "complex128", 16);
  set(DType::kString, "string", sizeof(std::string));
  set(DType::kResource, "resource", sizeof(Handle));
  set(DType::kVariant, "variant", sizeof(Handle));
  return facts;
}();

const DTypeFacts& FactsOf(DType dtype) { return kFacts[static_cast<size_t>(dtype) % kFacts.size()]; }

// Drops the low `bits` of `value`, rounding to the nearest and ties to even.
uint32_t RoundOff(uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits;
}

constexpr uint32_t kExponentRebias = (127U - 15U) << 23;
constexpr uint16_t kHalfInfinity = 0x7c00;
constexpr uint16_t kHalfNan = 0x7e00;

}  // namespace

std::string_view DTypeName(DType dtype) { return FactsOf(dtype).size == 0 ? "invalid" : FactsOf(dtype).name; }

std::optional<DType> DTypeFromName(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].size != 0 && kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

size_t ElementSize(DType dtype) { return FactsOf(dtype).size; }

std::string DTypeSet::ToString() const {
  std::string text;
  for (uint32_t rest = bits; rest != 0; rest &= rest - 1) {
    if (!text.empty()) text += std::has_single_bit(rest) ? " or " : ", ";
    text += DTypeName(static_cast<DType>(std::countr_zero(rest)));
  }
  return text;
}

Float16::Float16(float value) : bits(std::signbit(value) ? 0x8000 : 0) {
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) {
    bits |= kHalfNan;
  } else if (magnitude >= 65520.0F) {
    bits |= kHalfInfinity;
  } else if (magnitude < 0x1p-14F) {
    bits |= static_cast<uint16_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    bits |= static_cast<uint16_t>(RoundOff(std::bit_cast<uint32_t>(magnitude) - kExponentRebias, 13));
  }
}

Float16::operator float() const {
  const uint32_t unsigned_bits = bits & 0x7fffU;
  float magnitude = 0;
  if (unsigned_bits >= kHalfInfinity) {
    magnitude = std::bit_cast<float>(0x7f800000U | (unsigned_bits << 13));
  } else if (unsigned_bits < 0x400) {
    magnitude = static_cast<float>(unsigned_bits) * 0x1p-24F;
  } else {
    magnitude = std::bit_cast<float>((unsigned_bits << 13) + kExponentRebias);
  }
  return unsigned_bits == bits ? magnitude : -magnitude;
}

BFloat16::BFloat16(float value)
    : bits(static_cast<uint16_t>(std::isnan(value) ? (std::bit_cast<uint32_t>(value) >> 16) | 0x40
                                                   : RoundOff(std::bit_cast<uint32_t>(value), 16))) {}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace runnel
