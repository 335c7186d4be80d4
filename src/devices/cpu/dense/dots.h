// Products with a vector or two on one side, as dot products. Tiles would spend their time transposing the
// other side, or leave most of their lanes idle.
#pragma once

#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

inline constexpr int64_t kLeastDotDepth = 32;

bool SuitsDots(const Matrix& a, const Matrix& b);
// On the calling thread. Both operands must be contiguous along the depth, as they are where SuitsDots.
void MultiplyByDots(const Matrix& a, const Matrix& b, float* out, int64_t out_stride,
                    const Epilogue& epilogue = {});

}  // namespace runnel::cpu::dense
