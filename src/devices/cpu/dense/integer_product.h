// Products of int8 rows and constant int8 weights, as Keras's quantised layers have, on the 8-bit tiles.
#pragma once

#include "devices/cpu/dense/tile.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {

// Whether the processor has tiles that take any weights without saturating.
bool MultipliesInt8();

// `matrix` has the sizes and strides of `weights`. The rows of `a` and of `out` are dense.
absl::Status MultiplyInt8(Context& context, const Tensor& a, const Weights& weights, const Matrix& matrix,
                          int32_t* out);

}  // namespace runnel::cpu::dense
