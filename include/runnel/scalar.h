// One number, apart from any dtype.
#pragma once

#include <concepts>
#include <cstdint>
#include <variant>

#include "absl/status/statusor.h"
#include "runnel/dtype.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

// A host number, held as a double or a 64-bit integer: a fill, a pad value, a bound or a scalar feed whose
// dtype is decided elsewhere.
class RUNNEL_API Scalar {
 public:
  Scalar(double value) : value_(value) {}
  // Any integer or bool that always fits an int64_t, which leaves out uint64_t.
  template <std::integral T>
  requires(std::signed_integral<T> || sizeof(T) < sizeof(int64_t)) Scalar(T value)
      : value_(static_cast<int64_t>(value)) {}

  const std::variant<int64_t, double>& value() const { return value_; }

  // A tensor of rank 0. Floating and complex dtypes round, and keep NaN, infinities and -0. OUT_OF_RANGE when
  // a finite number would become infinite, or an integer dtype or bool cannot hold it exactly.
  absl::StatusOr<Tensor> ToTensor(DType dtype) const;

 private:
  std::variant<int64_t, double> value_;
};

}  // namespace runnel
