#include "runnel/scalar.h"

#include <cmath>
#include <limits>
#include <optional>

#include "core/dtypes.h"
#include "core/status.h"

namespace runnel {
namespace {

template <std::integral T>
std::optional<T> Convert(int64_t value) {
  const auto narrow = static_cast<T>(value);
  if (static_cast<int64_t>(narrow) != value || (std::is_unsigned_v<T> && value < 0)) return std::nullopt;
  return narrow;
}

template <std::integral T>
std::optional<T> Convert(double value) {
  using Limits = std::numeric_limits<T>;
  const bool fits = value >= static_cast<double>(Limits::min()) && value < std::ldexp(1.0, Limits::digits);
  if (!fits || value != std::trunc(value)) return std::nullopt;
  return static_cast<T>(value);
}

template <class T, class Number>
requires(!std::integral<T>) std::optional<T> Convert(Number value) {
  using Part = std::conditional_t<RealPartOf(kDTypeOf<T>) == DType::kFloat64, double, float>;
  auto rounded = static_cast<Part>(value);
  const T converted(rounded);
  if constexpr (kIsHalf<T>) rounded = static_cast<float>(converted);
  if (std::isinf(rounded) && !std::isinf(value)) return std::nullopt;
  return converted;
}

}  // namespace

absl::StatusOr<Tensor> Scalar::ToTensor(DType dtype) const {
  if (!kPlain.contains(dtype)) return Invalid("a number cannot become a ", dtype);
  Tensor tensor;
  const auto convert = [&](auto number) {
    return Dispatch<kPlain>(dtype, [&]<class T>() {
      const std::optional<T> element = Convert<T>(number);
      if (!element) return OutOfRange(dtype, " cannot hold ", number);
      tensor = Tensor::Scalar(*element);
      return absl::OkStatus();
    });
  };
  RETURN_IF_ERROR(std::visit(convert, value_));
  return tensor;
}

}  // namespace runnel
