// Tensors as batches of matrices, whose rows and columns are the last two axes.
#pragma once

#include "core/shapes.h"
#include "core/status.h"

namespace runnel {

struct Matrices {
  Shape batch;
  int64_t rows;
  int64_t columns;

  static absl::StatusOr<Matrices> Of(const Shape& shape, std::string_view what, bool transposed = false) {
    RETURN_IF_ERROR(RequireRankAtLeast(shape, 2, what));
    return Matrices{SubShape(shape, 0, shape.rank() - 2), DimOrUnknown(shape, transposed ? -1 : -2),
                    DimOrUnknown(shape, transposed ? -2 : -1)};
  }
};

// The offset, in a tensor of `shape`, of the matrix that stands at `index` once its leading axes are
// broadcast to `batch`.
inline int64_t MatrixOffset(const Shape& shape, const Shape& batch, int64_t index) {
  int64_t offset = 0;
  int64_t stride = shape.back() * shape[shape.rank() - 2];
  for (int back = 1; back <= shape.rank() - 2 && index > 0; ++back) {
    const int64_t size = shape[shape.rank() - 2 - back];
    if (size != 1) offset += index % size * stride;
    index /= batch[batch.rank() - back];
    stride *= size;
  }
  return offset;
}

}  // namespace runnel
