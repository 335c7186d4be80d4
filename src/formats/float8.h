// The two 8-bit floats that Keras quantizes to. A float16 holds each of their values exactly.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"

namespace runnel {

struct Float8 {
  // Fills a float16 tensor of zeros. The last byte repeats if there are too few.
  absl::StatusOr<Tensor> Widen(std::string_view bytes, Tensor zeros) const;

  int mantissa_bits;
  int least_exponent;  // Of a normal number.
  double largest;
  bool has_infinity;  // Otherwise what overflows is NaN.
};

// By TensorFlow's number for the dtype; null for any other.
const Float8* FindFloat8(int64_t number);

}  // namespace runnel
