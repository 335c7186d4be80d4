// Constant weights as whole-number codes.
#pragma once

#include <optional>

#include "devices/cpu/dense/byte_tiles.h"
#include "devices/cpu/dense/tile.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {

enum class Coding : uint8_t {
  kBytes,
  kNibbles,
  kExact,   // Bytes, for weights that are whole multiples of a step already.
  kShorts,  // Weights and rows alike are int16, with no factors, means or zeros.
};

// The largest of a row's int16 codes. A column's codes share what that leaves of an int32.
inline constexpr int kLargestShort = 8191;
inline constexpr int64_t kMostShortDepth = 4096;  // Past this, that share is little better than a byte.

// Up to kGroupColumns columns of weights, whose rows are filled up to whole vectors with zeros.
struct FloatGroup {
  float* data;
  int64_t depth, width, stride;
};

// weight[k][j] = factors[k] * scales[j] * code[k][j] + means[k] * offsets[j]. Owns nothing.
//
// The factors and the means stand in for calibration. An input that is much larger than the others has small
// weights, or weights that all columns share. So the shared part is multiplied in float32, and the rest is
// evened out, which moves the factor to the input. Means of zero leave that term to
// BiasCorrection.
struct ByteWeights {
  // These two give nothing when codes would lose too much. `matrix` is a view of `weights`. The first only
  // sets the factors and the means.
  static absl::StatusOr<std::optional<ByteWeights>> Survey(Context& context, const Weights& weights,
                                                           const Matrix& matrix, const ByteTiles& tiles,
                                                           Coding coding, bool has_means);
  static absl::StatusOr<std::optional<ByteWeights>> Of(Context& context, const Weights& weights,
                                                       const Matrix& matrix, const ByteTiles& tiles,
                                                       Coding coding, bool has_means);

  // Writes the group that starts at a column.
  using GroupWriter = FunctionRef<void(int64_t column, const FloatGroup& group, float* scratch)>;
  // Another matrix, which `write` makes from this filter once. Unless it is of shorts, it has a row for each
  // channel.
  absl::StatusOr<ByteWeights> Derive(Context& context, const Weights& weights, int form, Coding new_coding,
                                     int64_t new_depth, int64_t new_columns, int64_t scratch_floats,
                                     GroupWriter write) const;

  int64_t term_bytes() const { return coding == Coding::kShorts ? 2 : 1; }
  int64_t row_bytes() const { return (depth * term_bytes() + kChunk - 1) & -kChunk; }
  int64_t padded_depth() const { return coding == Coding::kShorts ? row_bytes() / 2 : row_bytes(); }
  // In a row's bytes, with the zeros that the tiles need after it.
  int64_t tile_depth() const {
    return coding == Coding::kNibbles ? row_bytes()
                                      : (depth * term_bytes() + tiles->depth_step - 1) & -tiles->depth_step;
  }
  int64_t column_bytes() const {
    return coding == Coding::kNibbles ? row_bytes() / kChunk * kNibbleChunkBytes : tile_depth();
  }
  int64_t groups() const { return (columns + kGroupColumns - 1) / kGroupColumns; }
  int64_t padded_columns() const { return groups() * kGroupColumns; }
  int64_t channels() const { return depth / taps; }
  int ThreadsToMultiply(const Context& context, int64_t rows) const;

  const ByteTiles* tiles;
  Coding coding;
  int64_t depth, columns;
  int64_t taps = 1;  // Of a filter, each of which has a row for each channel; or 1.
  // With zeros after them, to the end of a chunk. A channel's factor is the mean of its taps'.
  const float *factors, *means, *channel_factors;
  const float *scales, *offsets, *sums;  // For whole groups. The sums are those of each column's codes.
  const int8_t* codes;                   // Panel after panel.
};

// The group that starts at a column of `matrix`, which is a view of `weights`, with their scale applied.
FloatGroup ReadGroup(const Weights& weights, const Matrix& matrix, int64_t column, float* memory);

}  // namespace runnel::cpu::dense
