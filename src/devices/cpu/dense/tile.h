// The register tiles at the centre of every product and convolution.
//
// They also multiply other elements than float32, of which a float64 takes two 4-byte words. So sizes count
// elements, while offsets and strides count words, and a `float*` is just the address of one.
#pragma once

#include <array>
#include <cstdint>

#include "devices/cpu/dense/epilogue.h"
#include "runnel/tensor.h"

namespace runnel::cpu::dense {

inline const float* WordsOf(const Tensor& x) { return reinterpret_cast<const float*>(x.data<std::byte>()); }
inline float* MutableWordsOf(Tensor& x) { return reinterpret_cast<float*>(x.mutable_data<std::byte>()); }

// Elements in memory, in any layout.
struct Matrix {
  const float* data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t row_stride = 0, column_stride = 1;

  static Matrix RowMajor(const float* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, columns, 1};
  }
  // The same layout of elements that take that many words.
  Matrix OfWords(int64_t words) const {
    return {data, rows, columns, row_stride * words, column_stride * words};
  }
  Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix Moved(int64_t offset) const { return {data + offset, rows, columns, row_stride, column_stride}; }
  Matrix Rows(int64_t begin, int64_t count) const { return Transposed().Columns(begin, count).Transposed(); }
  Matrix Columns(int64_t begin, int64_t count) const {
    return {data + begin * column_stride, rows, count, row_stride, column_stride};
  }
};

// Where the elements of one row of a left operand lie, from the row's start. A matrix has one run. A
// convolution's row is a window of the image, with a run for each of its lines, so nothing is copied.
struct Runs {
  static constexpr int64_t kAtStart = 0;

  int64_t length = 0;
  int64_t step = 1;  // Between the elements of a run.
  const int64_t* offsets = &kAtStart;
  int64_t count = 1;

  int64_t depth() const { return length * count; }
};

// Some rows times one panel, a few vectors wide, of the right operand, with all of an Epilogue but its
// activation.
struct Strip {
  const float* a;
  const int64_t* a_rows;  // Offsets from `a`.
  Runs runs;
  const float* b;  // Whole vectors of it are read.
  int64_t b_stride;
  int64_t panel_stride;  // To the next panel, for a flat tile.
  float* out;
  const int64_t* out_rows;  // Offsets from `out`, and from `residual`.
  int64_t width;
  bool partial;  // Whether `out` holds the sums of earlier terms.
  ColumnSteps steps;
  const float* bias;      // May be null.
  const float* residual;  // May be null, or `out`.
  Bounds bounds;
  // Memory to bring into the cache meanwhile, and how far that address moves for each row of `b` in a tile.
  uintptr_t prefetch;
  int64_t prefetch_step;
};

// The kernels of one instruction set.
struct TileSet {
  static constexpr int kMaxVectors = 4;
  static constexpr int kMaxRows = 8;
  // Computes `tiles` tiles, and moves the strip's rows and prefetch address past them.
  using Kernel = void (*)(Strip& strip, int64_t tiles);
  // One or two rows of one panel have too few sums to keep the multipliers busy. A flat tile spans several
  // panels of the widest kind instead.
  struct Flat {
    Kernel kernel = nullptr;
    int64_t panels = 1;
  };

  int64_t lanes;
  int64_t words;                                                  // In an element.
  int64_t vectors;                                                // In the widest panel.
  std::array<int, kMaxVectors> rows;                              // In the tallest tile, by vectors - 1.
  std::array<std::array<Kernel, kMaxRows>, kMaxVectors> kernels;  // By vectors - 1 and rows - 1.
  std::array<Flat, 2> flat;                                       // By rows - 1.
  // Writes the rows of `b` one after another, each filled up to whole vectors with zeros. `scale` has a
  // factor for each column of float32, or is null.
  void (*pack)(const Matrix& b, const float* scale, float* panel);

  // `lanes` is a power of two.
  int64_t Padded(int64_t width) const { return (width + lanes - 1) & -lanes; }
  int64_t VectorsIn(int64_t width) const { return Padded(width) >> __builtin_ctzll(lanes); }
};

// For this processor.
const TileSet& Tiles();
// The same tiles for elements that each hold two bfloat16 factors, or null where the processor has no
// instruction for that.
const TileSet* PairTiles();
// For float32, float64 and int32; and for int16, in elements that each hold two factors and give an int32. Of
// an epilogue, only float32 has more than the residual.
const TileSet& TilesFor(DType factors);

}  // namespace runnel::cpu::dense
