// Products of matrices, of float32 unless their tiles say otherwise. No size may be zero.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "devices/cpu/dense/tile.h"
#include "runnel/extend/context.h"

namespace runnel::cpu::dense {

// The rows of a panel that are multiplied at once. They and the next ones stay in the second-level cache. A
// deeper product keeps its partial sums in the output.
inline constexpr int64_t kBlockDepth = 1024;

// A right operand as the tiles read it: strips of columns, the last of which may be narrower. Owns nothing.
struct Panels {
  const TileSet* tiles = nullptr;
  const float* data = nullptr;
  int64_t depth = 0, columns = 0;
  int64_t width = 0, count = 0;
  int64_t row_stride = 0;  // Of a row-major matrix that is read where it lies. Zero for packed panels.

  // The layout of a packed matrix, without its data.
  static Panels Layout(int64_t depth, int64_t columns, const TileSet& tiles = Tiles());
  // `b` itself where the tiles read it well, and otherwise `b` packed into `space`, of Layout().size()
  // floats.
  static Panels ViewOrPack(const Matrix& b, int64_t left_rows, float* space, bool already_packed = false,
                           const TileSet& tiles = Tiles());

  int64_t size() const { return depth * tiles->Padded(columns) * tiles->words; }
  int64_t WidthOf(int64_t panel) const { return std::min(width, columns - panel * width); }
  int64_t StrideOf(int64_t panel) const {
    return row_stride ? row_stride : tiles->Padded(WidthOf(panel)) * tiles->words;
  }
  int64_t OffsetOf(int64_t panel) const { return panel * width * tiles->words * (row_stride ? 1 : depth); }
  // Panels [begin, end) as a matrix of their own.
  Panels Slice(int64_t begin, int64_t end) const;
  // Writes one panel of `b` into the packed matrix at `packed`. `scale` is as for PackedMatrix.
  void Pack(const Matrix& b, const float* scale, int64_t panel, float* packed) const;
  // All of them, in parallel.
  absl::Status Pack(const Context& context, const Matrix& b, const float* scale, float* packed) const;
};

// A right operand that is packed once and multiplied many times. Cheap to copy.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  // `scale` has a factor for each column, or is null.
  static absl::StatusOr<PackedMatrix> Pack(Context& context, const Matrix& b, const float* scale = nullptr);

  const Panels& panels() const { return panels_; }

 private:
  Tensor storage_;
  Panels panels_;
};

// Offsets of the points of a grid, in row-major order.
class Grid {
 public:
  Grid() = default;
  Grid(int64_t size, int64_t stride) { Append(size, stride); }

  // Adds an innermost axis. There is room for five.
  void Append(int64_t size, int64_t stride);
  int64_t size() const { return size_; }
  void Offsets(int64_t begin, int64_t count, int64_t* offsets) const;
  std::vector<int64_t> Offsets() const;

 private:
  static constexpr int kMaxRank = 5;
  int rank_ = 0;
  int64_t size_ = 1;
  std::array<int64_t, kMaxRank> sizes_, strides_;
};

// A product whose rows may lie anywhere, as those of a convolution do.
struct Product {
  const float* a = nullptr;
  Grid a_rows;
  Runs runs;
  Panels b;
  float* out = nullptr;
  Grid out_rows;  // As many as `a_rows`.
  Epilogue epilogue;
  // Reads `b` from its end. After a product that went forwards, that part is still in the cache.
  bool backwards = false;

  static Product Of(const Matrix& a, const Panels& b, float* out, int64_t out_stride,
                    const Epilogue& epilogue = {});
  // The part that panels [begin, end) give.
  Product Slice(int64_t begin, int64_t end) const;
  double flops() const { return 2.0 * static_cast<double>(a_rows.size()) * b.depth * b.columns; }
};

// Spreads over the context's threads when the work repays it. Fails only when the run is interrupted.
absl::Status Multiply(const Context& context, const Product& product);
// These two run on the calling thread. The first computes rows [begin, end).
void MultiplyRows(const Product& product, int64_t begin, int64_t end);
inline void Multiply(const Product& product) { MultiplyRows(product, 0, product.a_rows.size()); }

// Rows by their offsets from a product's `a` and `out`, in place of its grids.
struct RowList {
  static constexpr int64_t kBlock = 192;  // A good most to take at once.

  const int64_t* a;
  const int64_t* out;
  int64_t count;
};
void MultiplyRows(const Product& product, const RowList& rows);

// Small products of one shape, with no epilogue. Each has one packed panel, which follows that of the one
// before.
struct ProductStack {
  int count;
  int64_t a_stride, out_stride;
};
void MultiplyStack(const Product& first, const RowList& rows, const ProductStack& stack);

}  // namespace runnel::cpu::dense
