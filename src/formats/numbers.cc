#include "formats/numbers.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/dtypes.h"
#include "core/status.h"
#include "core/storage.h"

namespace runnel {
namespace {

static_assert(std::numeric_limits<WideNumber>::digits >= 64);

std::string Spell(WideNumber number) {
  if (std::abs(number) > std::numeric_limits<double>::max() && std::isfinite(number)) return "the number";
  if (number != std::floor(number) || std::abs(number) > UINT64_MAX) return Cat(static_cast<double>(number));
  return Cat(number < 0 ? "-" : "", static_cast<uint64_t>(std::abs(number)));
}

}  // namespace

std::optional<WideNumber> ParseWideNumber(std::string_view text) {
  if (double value = 0; absl::SimpleAtod(ToAbsl(text), &value)) {
    // From here on a double has no room for every integer. The wider parser is much slower.
    constexpr double kLeastInexact = 0x1p53;
    if (!(std::abs(value) >= kLeastInexact)) return value;
    WideNumber wide = 0;
    const char* const end = text.data() + text.size();
    const auto [last, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, wide);
    return error == std::errc() && last == end ? std::optional(wide) : std::nullopt;
  }
  if (absl::EqualsIgnoreCase(ToAbsl(text), "true")) return 1;
  if (absl::EqualsIgnoreCase(ToAbsl(text), "false")) return 0;
  return std::nullopt;
}

absl::Status StoreNumber(Tensor& tensor, int64_t index, WideNumber real, WideNumber imaginary) {
  if (tensor.dtype() == DType::kString) return Invalid("expected a string, but got the number ", Spell(real));
  if (imaginary != 0 && !kComplex.contains(tensor.dtype())) {
    return Invalid("a complex number does not fit ", tensor.dtype());
  }
  return Dispatch<kPlain>(tensor.dtype(), [&]<class T>() {
    T& element = tensor.mutable_data<T>()[index];
    const auto misfit = [&](WideNumber number) {
      return Invalid(Spell(number), " does not fit ", tensor.dtype());
    };
    const auto overflowed = [](WideNumber given, auto stored) {
      return std::isinf(stored) && !std::isinf(given);
    };
    if constexpr (kIsComplex<T>) {
      element = T(static_cast<typename T::value_type>(real), static_cast<typename T::value_type>(imaginary));
      if (overflowed(real, element.real())) return misfit(real);
      if (overflowed(imaginary, element.imag())) return misfit(imaginary);
    } else if constexpr (kIsHalf<T>) {
      element = T(static_cast<float>(real));
      if (overflowed(real, static_cast<float>(element))) return misfit(real);
    } else if constexpr (std::is_floating_point_v<T>) {
      element = static_cast<T>(real);
      if (overflowed(real, element)) return misfit(real);
    } else {
      if (!(real >= std::numeric_limits<T>::lowest() && real <= std::numeric_limits<T>::max()))
        return misfit(real);
      element = static_cast<T>(real);
      if (element != real) return misfit(real);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<Tensor> ConvertTensor(const Tensor& tensor, DType dtype, Allocator* allocator) {
  if (tensor.dtype() == dtype) return tensor;
  // NumPy makes an empty list float64, whatever it was meant to hold.
  if (tensor.size() > 0 && (!kPlain.contains(tensor.dtype()) || !kPlain.contains(dtype))) {
    return Invalid("expected ", dtype, ", but got ", tensor.dtype());
  }
  ASSIGN_OR_RETURN(Tensor result, TensorStorage::Allocate(allocator, dtype, tensor.shape()));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    RETURN_IF_ERROR(Dispatch<kPlain>(tensor.dtype(), [&]<class T>() {
      const T value = tensor.data<T>()[i];
      if constexpr (kIsComplex<T>) {
        return StoreNumber(result, i, value.real(), value.imag());
      } else if constexpr (kIsHalf<T>) {
        return StoreNumber(result, i, static_cast<float>(value));
      } else {
        return StoreNumber(result, i, value);
      }
    }));
  }
  return result;
}

}  // namespace runnel
