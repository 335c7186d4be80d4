// Products of factors that are rounded to bfloat16. Two neighbours along the depth share one element, so the
// layouts and the blocking are those of a float32 product of half the depth.
#pragma once

#include "devices/cpu/dense/gemm.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {

// Whether the session allows pairs, and the processor gains by them for rows of this many floats.
bool MultipliesPairs(const Context& context, int64_t depth);

// The elements of `values`, of which there are an even number, in half as many.
absl::StatusOr<Tensor> RoundToPairs(Context& context, const Tensor& values);
// `matrix` is a view of the constant `weights`.
absl::StatusOr<Panels> PackPairs(Context& context, const Weights& weights, const Matrix& matrix);

}  // namespace runnel::cpu::dense
