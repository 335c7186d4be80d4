// A sparse tensor is a matrix of int64 indices with a row for each entry, a vector of values, and a shape.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "graph/core_ops.h"
#include "graph/op_kernel.h"

namespace runnel {

// ---- For kernels.

using Index = std::span<const int64_t>;

inline Index IndexAt(const Tensor& indices, int64_t entry) {
  return indices.values<int64_t>().subspan(entry * indices.dim(1), indices.dim(1));
}
inline bool Precedes(Index a, Index b) {
  return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
}
inline bool SameIndex(Index a, Index b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

struct SparseSizes {
  int64_t entries;
  int64_t rank;
};
// Checks that the three parts fit each other. Pass an unknown rank for a part that is not there.
absl::StatusOr<SparseSizes> MeasureSparse(const Shape& indices, const Shape& values, const Shape& shape);
// The same, and that each index lies within the shape.
absl::Status CheckSparse(const Tensor& indices, const Shape& values, const Tensor& shape);
// That the indices are in row-major order, with none repeated.
absl::Status CheckOrdered(const Tensor& indices);

// ---- For lowerings.

struct Sparse {
  // Inputs `first` to `first` + 2. The parts are checked against each other, but the indices' range is not.
  static Sparse Of(const Values& inputs, int first);
  static Sparse Of(Value indices, Value values, Value shape);

  Sparse Select(Value entries) const { return {Gather(indices, entries), Gather(values, entries), shape}; }
  Sparse Ordered() const;  // Entries with equal indices keep their order.
  Sparse InRange() const;  // An error unless each index lies within the shape.
  Values parts() const { return {indices, values, shape}; }

  Value indices;
  Value values;
  Value shape;
};

// The permutation that puts a matrix of indices in row-major order.
Value SparseOrder(Value indices);
// The matrix itself; an error unless it passes CheckOrdered.
Value EnsureOrdered(Value indices);
// All columns of a matrix but the last.
Value LeadingColumns(Value matrix);

}  // namespace runnel
