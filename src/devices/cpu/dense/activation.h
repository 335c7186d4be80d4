// The functions of one value that a dense kernel applies to its results while they are in the cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "runnel/extend/ops.h"

namespace runnel::cpu::dense {

// Clamps, and then follows the activation.
struct Nonlinearity {
  Bounds bounds;
  std::optional<op::Activation> activation;
};

// Replaces the `width` values that start at each of `count` offsets from `values`.
void Activate(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
              int64_t width);
// The same after bytes, whose error is far larger than that of a GELU which is right to 0.0001.
void ActivateRoughly(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
                     int64_t width);

// The same for rows that are `stride` apart.
void ActivateToRows(const op::Activation& activation, float* values, int64_t rows, int64_t stride,
                    int64_t width);

}  // namespace runnel::cpu::dense
