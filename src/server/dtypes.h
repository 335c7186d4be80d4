// Code for each dtype that a request can carry.
#pragma once

#include <complex>
#include <string>
#include <type_traits>

#include "runnel/extend/status.h"
#include "runnel/tensor.h"

namespace runnel::server {

template <class T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
concept Complex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
template <class T>
concept Text = std::is_same_v<T, std::string>;

// Returns body.operator()<T>() for the dtype's element type.
template <class Body>
absl::Status WithElementType(DType dtype, const Body& body) {
  const auto among = [&]<class... Ts>() {
    absl::Status status;
    const bool is_known = ((dtype == kDTypeOf<Ts> && (status = body.template operator()<Ts>(), true)) || ...);
    return is_known ? status : Invalid("a tensor of ", dtype, " cannot be sent");
  };
  return among.template
  operator()<float, int32_t, int64_t, std::string, double, bool, int8_t, int16_t, uint8_t, uint16_t, uint32_t,
             uint64_t, Float16, BFloat16, std::complex<float>, std::complex<double>>();
}

// The most axes of a request's tensor, which is NumPy's limit.
inline constexpr int kMaxRank = 64;

// A shape from a request.
inline absl::StatusOr<Shape> CheckedShape(std::span<const int64_t> sizes) {
  if (sizes.size() > kMaxRank) return Invalid("a tensor may have ", kMaxRank, " axes, not ", sizes.size());
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
    return Invalid("the shape ", sizes, " has a negative size");
  return Shape(sizes);
}

}  // namespace runnel::server
