// The two ends of an 8-bit product: float32 rows to bytes, and sums to float32 results.
#pragma once

#include "devices/cpu/dense/byte_weights.h"

namespace runnel::cpu::dense {

// A row, times the weights' factors, is scale * (byte - zero).
struct RowScale {
  float scale;
  float zero;
  float shared;  // Its product with the weights' means. NaN if the row is not finite.
};

// Room for the bytes of whole groups of rows.
struct ByteRows {
  static int64_t FloatsFor(int64_t rows, int64_t row_bytes) {
    return (rows + kGroupRows - 1) / kGroupRows * kGroupRows * (row_bytes / 4 + 4);
  }
  static ByteRows In(float* memory, int64_t rows, int64_t row_bytes) {
    return {reinterpret_cast<uint8_t*>(memory + FloatsFor(rows, 0)), reinterpret_cast<RowScale*>(memory),
            row_bytes};
  }
  // `row` starts a block.
  ByteRows From(int64_t row) const { return {bytes + row * row_bytes, scales + row, row_bytes}; }

  uint8_t* bytes;
  RowScale* scales;
  int64_t row_bytes;
};

inline constexpr int kRowsAtOnce = 4;

// Each row's bytes span its own range, so it does not depend on the others. With a `step`, they count such
// steps instead, and the result says whether that was exact. `scratch` has room for kRowsAtOnce rows.
bool QuantizeRows(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
                  float step, float* scratch, const ByteRows& rows);

// Writes the results of one group of columns. `out` and the epilogue are at the first row's column 0.
void MultiplyGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                   const Epilogue& epilogue, float* out);

}  // namespace runnel::cpu::dense
