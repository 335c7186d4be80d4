#include "ops/array/sparse/indices.h"

#include "ops/array/rules.h"

namespace runnel {

absl::StatusOr<SparseSizes> MeasureSparse(const Shape& indices, const Shape& values, const Shape& shape) {
  const int64_t entries = MergeDims(DimOrUnknown(indices, 0), DimOrUnknown(values, 0));
  const int64_t rank = MergeDims(DimOrUnknown(indices, 1), DimOrUnknown(shape, 0));
  if (!Compatible(indices, {entries, rank}) || !Compatible(values, Shape{entries}) ||
      !Compatible(shape, Shape{rank})) {
    return Invalid(
        "a sparse tensor's indices, values and shape must have shapes [n,rank], [n] and [rank], not ",
        indices, ", ", values, " and ", shape);
  }
  return SparseSizes{entries, rank};
}

absl::Status CheckSparse(const Tensor& indices, const Shape& values, const Tensor& shape) {
  ASSIGN_OR_RETURN(const SparseSizes sizes, MeasureSparse(indices.shape(), values, shape.shape()));
  RETURN_IF_ERROR(ShapeFromSizes(shape, "a sparse tensor's shape").status());
  const Index limits = shape.values<int64_t>();
  for (int64_t entry = 0; entry < sizes.entries && sizes.rank > 0; ++entry) {
    const Index index = IndexAt(indices, entry);
    for (int64_t axis = 0; axis < sizes.rank; ++axis) {
      if (index[axis] < 0 || index[axis] >= limits[axis]) {
        return Invalid("index ", index, " of entry ", entry, " is out of range for shape ", limits);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOrdered(const Tensor& indices) {
  for (int64_t entry = 1; entry < indices.dim(0); ++entry) {
    const Index previous = IndexAt(indices, entry - 1);
    const Index index = IndexAt(indices, entry);
    if (!Precedes(previous, index)) {
      return Invalid("index ", index, " of entry ", entry, " is ",
                     SameIndex(previous, index) ? "repeated" : "out of order");
    }
  }
  return absl::OkStatus();
}

Sparse Sparse::Of(const Values& inputs, int first) {
  return Of(inputs[first], inputs[first + 1], inputs[first + 2]);
}

Sparse Sparse::Of(Value indices, Value values, Value shape) {
  const Value wide_shape = Int64(OfRank(shape, 1));
  return {ApplyHost("SparseIndices", {Int64(indices), ShapeOf(values), wide_shape}, {{"check_range", false}}),
          OfRank(values, 1), wide_shape};
}

Sparse Sparse::InRange() const {
  return {ApplyHost("SparseIndices", {indices, ShapeOf(values), shape}, {{"check_range", true}}), values,
          shape};
}

Sparse Sparse::Ordered() const { return Select(SparseOrder(indices)); }

Value SparseOrder(Value indices) { return ApplyHost("SparseOrder", {indices}); }

Value EnsureOrdered(Value indices) { return ApplyHost("EnsureOrdered", {indices}); }

Value LeadingColumns(Value matrix) { return Split(matrix, 1, 2, IntsConst(matrix.builder(), {-1, 1}))[0]; }

}  // namespace runnel
