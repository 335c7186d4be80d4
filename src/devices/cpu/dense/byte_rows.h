// Float32 rows as the whole-number codes that the tiles read.
#pragma once

#include "devices/cpu/dense/byte_weights.h"

namespace runnel::cpu::dense {

// Room for the codes of whole groups of rows.
struct ByteRows {
  static int64_t FloatsFor(int64_t rows, int64_t row_bytes) {
    return (rows + kGroupRows - 1) / kGroupRows * kGroupRows * (row_bytes / 4 + 4);
  }
  static ByteRows In(float* memory, int64_t rows, int64_t row_bytes) {
    return {reinterpret_cast<uint8_t*>(memory + FloatsFor(rows, 0)), reinterpret_cast<RowScale*>(memory),
            row_bytes};
  }
  // `row` starts a block.
  ByteRows From(int64_t row) const { return {bytes + row * row_bytes, scales + row, row_bytes, lines}; }

  uint8_t* bytes;
  RowScale* scales;
  int64_t row_bytes;
  const ByteLines* lines = nullptr;  // Set for windows that are read where they lie.
};

inline constexpr int kRowsAtOnce = 4;

// The floats that QuantizeRows needs.
inline int64_t RowScratch(const ByteWeights& b) { return kRowsAtOnce * b.padded_depth(); }

// Each row's codes span its own range, so it does not depend on the others. With a `step`, they count such
// steps instead, and the result says whether that was exact.
bool QuantizeRows(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
                  float step, float* scratch, const ByteRows& rows);

// Makes each row of `a`, which are padded with zeros and come in fours, that row of one of `matrices`. Says
// whether all are finite.
bool QuantizeAcross(const float* a, const ByteWeights& b, std::span<const ByteRows> matrices, int64_t row);

// Writes runs as int16 with one scale, each to the end of a chunk and `stride` bytes after the last. Returns
// that scale, or NaN if they are not finite.
float QuantizeTogether(const float* a, const Runs& runs, int64_t stride, uint8_t* codes);

}  // namespace runnel::cpu::dense
