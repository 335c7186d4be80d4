// Multiplies coded rows by coded weights, and turns the sums into float32 results.
#pragma once

#include "devices/cpu/dense/byte_rows.h"

namespace runnel::cpu::dense {

// Writes the results of one group of columns. `out` and the epilogue are at the first of those, and `stride`
// leads to the next row's. Meanwhile it fetches `ahead` into the cache, or else the next group's weights.
void MultiplyGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                   const Epilogue& epilogue, float* out, int64_t stride,
                   const std::span<const float>& ahead = {});

}  // namespace runnel::cpu::dense
