// Products of batches of matrices, neither of which is packed beforehand.
#pragma once

#include "devices/cpu/dense/gemm.h"
#include "devices/cpu/dense/operand.h"

namespace runnel::cpu::dense {

struct Batches {
  Matrix Left(int64_t index) const { return a_matrix.Moved(a.OffsetOf(batch, index)); }
  Matrix Right(int64_t index) const { return b_matrix.Moved(b.OffsetOf(batch, index)); }

  const Strided &a, &b;
  Matrix a_matrix, b_matrix;  // The first of each.
  const Shape& batch;
  int64_t count;
  float* out;
  Epilogue epilogue;
  const TileSet& tiles;
};

absl::Status Multiply(Context& context, const Batches& batches);

}  // namespace runnel::cpu::dense
