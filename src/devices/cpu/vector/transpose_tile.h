#pragma once

#include <cstdint>

namespace runnel::cpu {

// y[column * y_stride + row] = x[row * x_stride + column], on the calling thread.
void TransposeTile(const float* x, int64_t x_stride, int64_t rows, int64_t columns, float* y,
                   int64_t y_stride);

}  // namespace runnel::cpu
