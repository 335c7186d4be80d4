#include "formats/numbers.h"

#include <cmath>
#include <limits>

#include "core/dtypes.h"
#include "core/status.h"
#include "core/storage.h"

namespace runnel {
namespace {

static_assert(std::numeric_limits<WideNumber>::digits >= 64);

std::string Spell(WideNumber number) {
  if (number != std::floor(number) || std::abs(number) > UINT64_MAX) return Cat(static_cast<double>(number));
  return Cat(number < 0 ? "-" : "", static_cast<uint64_t>(std::abs(number)));
}

}  // namespace

absl::Status StoreNumber(Tensor& tensor, int64_t index, WideNumber real, WideNumber imaginary) {
  if (tensor.dtype() == DType::kString) return Invalid("expected a string, but got the number ", Spell(real));
  if (imaginary != 0 && !kComplex.contains(tensor.dtype())) {
    return Invalid("a complex number does not fit ", tensor.dtype());
  }
  return Dispatch<kPlain>(tensor.dtype(), [&]<class T>() {
    T& element = tensor.mutable_data<T>()[index];
    if constexpr (kIsComplex<T>) {
      element = T(static_cast<typename T::value_type>(real), static_cast<typename T::value_type>(imaginary));
    } else if constexpr (kIsHalf<T>) {
      element = T(static_cast<float>(real));
    } else {
      if (std::is_integral_v<T> && !(real >= std::numeric_limits<T>::lowest() &&
                                     real <= std::numeric_limits<T>::max() && real == std::floor(real))) {
        return Invalid(Spell(real), " does not fit ", tensor.dtype());
      }
      element = static_cast<T>(real);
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
