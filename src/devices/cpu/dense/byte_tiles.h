// The register tiles of 8-bit products: unsigned rows times signed weights, with exact int32 sums.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "devices/cpu/dense/activation.h"

namespace runnel::cpu::dense {

// Rows lie in blocks of kByteBlockRows. A block has the first kChunk bytes of each row, then the next of
// each, and so on. That is how AMX loads them, and it puts a vector tile's rows at constant offsets.
inline constexpr int64_t kByteBlockRows = 16;
inline constexpr int64_t kChunk = 64;
// The rows and columns that are multiplied together, while they are in the nearest cache.
inline constexpr int64_t kGroupRows = 32;
inline constexpr int64_t kGroupColumns = 64;

// `depth` is whole chunks.
constexpr int64_t ByteRowOffset(int64_t row, int64_t depth) {
  return row / kByteBlockRows * kByteBlockRows * depth + row % kByteBlockRows * kChunk;
}

// A panel of weights has a word for each of its columns, which holds four neighbours along the depth, and
// then the words for the next four. A panel of 4-bit weights has eight in a word, the first four in the
// bytes' low halves. Each half of a chunk has a bfloat16 scale, and a word for each column with both ends the
// chunk.
inline constexpr int64_t kNibbleBlock = kChunk / 2;
inline constexpr int64_t kNibbleChunkBytes = kChunk / 2 + 4;
// What 4-bit weights stand for. They are Lloyd-Max levels for bell-shaped blocks whose largest member is
// negative.
alignas(16) inline constexpr std::array<int8_t, 16> kNibbleValues = {-64, -49, -38, -30, -23, -16, -11, -5,
                                                                     0,   5,   11,  17,  24,  32,  42,  55};

// A row, times the weights' factors, is scale * (code - zero).
struct RowScale {
  float scale;
  float zero;
  float shared;  // Its product with the weights' means. NaN if the row is not finite.
};

// For a group of columns: result = (sum - zero * sums) * scale * scales + shared * offsets + bias.
struct alignas(64) ColumnTerms {
  std::array<float, kGroupColumns> sums, scales, offsets, bias;
};

// Rows of int16 that are overlapping windows onto some lines, in place of blocks. All sizes are in bytes.
struct ByteLines {
  int64_t row_stride, line_stride;
  int64_t length;  // Of a row's part of each line: whole words.
};

// Up to kGroupRows rows times one panel.
struct ByteStrip {
  const uint8_t* a;  // The start of a block. Rows past the last may be read, to the end of the group.
  int64_t rows;
  int64_t depth;           // In a row's bytes. A multiple of the tiles' depth_step.
  const ByteLines* lines;  // Only for the kernel of that name.
  const int8_t* b;
  // Float32 results; or, for bytes without `terms`, the int32 sums of the whole panel.
  float* out;
  int64_t stride;  // Of `out` and `residual`.
  const ColumnTerms* terms;
  int64_t column;  // The panel's first, within the terms.
  int64_t width;   // The panel's columns that have results, and perhaps more.
  const RowScale* scales;
  const float* residual;  // May be null, or `out`.
  Bounds bounds;
  // Memory to bring into the cache meanwhile, and the lines of it for each chunk of each tile.
  uintptr_t prefetch;
  int64_t prefetch_lines;
};

struct ByteTiles {
  using Kernel = void (*)(ByteStrip& strip);

  std::string_view name;
  int64_t width;  // Of a panel.
  int64_t depth_step;
  int64_t rows, nibble_rows;  // In the tallest tile.
  // Whether the products of two neighbours are first added in 16 bits. The positive weights of such a pair,
  // and the negative ones, must then add up to kMaxPairSum at most.
  bool adds_pairs;
  uint8_t flip;  // Each byte of a row is XORed with this, for an instruction that takes it as signed.
  Kernel bytes, nibbles;
  // For rows and weights that are both int16, two in a word. Null on Arm, where that is no faster than
  // float32.
  Kernel shorts, lines;
  // Where set, these come before and after a thread's strips of more than kFewRows rows.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;

  bool has_matrix_unit() const { return enter != nullptr; }
};

inline constexpr int kFewRows = 2;
inline constexpr int kMaxPairSum = 128;  // 255 times this fits an int16.

// Null where float32 is faster.
const ByteTiles* BestByteTiles();
// All that the processor can run with the current instruction set, the fastest first.
const std::vector<const ByteTiles*>& AllByteTiles();
// Leaves out AMX. It must come before the first call of those two.
void AvoidMatrixTiles();

}  // namespace runnel::cpu::dense
