// Constant weights as 8-bit or 4-bit codes.
#pragma once

#include <optional>

#include "devices/cpu/dense/byte_tiles.h"
#include "devices/cpu/dense/tile.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {

enum class Coding : uint8_t {
  kBytes,
  kNibbles,
  kExact,  // Bytes, for weights that are whole multiples of a step already.
};

// weight[k][j] = factors[k] * scales[j] * code[k][j] + means[k] * offsets[j]. Owns nothing.
//
// The factors and the means stand in for calibration. An input that is much larger than the others has small
// weights, or weights that all columns share. So the shared part is multiplied in float32, and the rest is
// evened out, which moves the factor to the input.
struct ByteWeights {
  // Nothing when `coding` would lose too much of them. `matrix` is a view of `weights`.
  static absl::StatusOr<std::optional<ByteWeights>> Of(Context& context, const Weights& weights,
                                                       const Matrix& matrix, const ByteTiles& tiles,
                                                       Coding coding);

  int64_t row_bytes() const { return (depth + kChunk - 1) & -kChunk; }
  // With the zeros that the tiles need after it.
  int64_t tile_depth() const {
    return coding == Coding::kNibbles ? row_bytes() : (depth + tiles->depth_step - 1) & -tiles->depth_step;
  }
  int64_t column_bytes() const {
    return coding == Coding::kNibbles ? row_bytes() / kChunk * kNibbleChunkBytes : tile_depth();
  }
  int64_t groups() const { return (columns + kGroupColumns - 1) / kGroupColumns; }
  int ThreadsToMultiply(const Context& context, int64_t rows) const;

  const ByteTiles* tiles;
  Coding coding;
  int64_t depth, columns;
  int64_t taps = 1;                      // Of a filter, each of which has a row for each channel; or 1.
  const float *factors, *means;          // With zeros after them, to the end of a chunk.
  const float *scales, *offsets, *sums;  // For whole groups. The sums are those of each column's codes.
  const int8_t* codes;                   // Panel after panel.
};

}  // namespace runnel::cpu::dense
