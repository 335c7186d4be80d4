// What the array ops' shape rules, lowerings and gradients share.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/core_ops.h"
#include "graph/op_kernel.h"

namespace runnel {

// ---- For shape rules.

using MaybeInts = absl::InlinedVector<std::optional<int64_t>, 6>;

// The `count` elements of a short integer operand, each if it is known.
MaybeInts ElementsOf(const Operand& list, int count);
// The length of a vector with an entry for each axis, or -1 when it is unknown.
absl::StatusOr<int> AxisCount(const Shape& list, std::string_view what);
// `x`, with the rank that such a vector gives it.
absl::StatusOr<Shape> WithRankOfList(const Shape& x, const Shape& list, std::string_view what);
// The shape that a vector of sizes spells. Every size is known when the vector is.
absl::StatusOr<Shape> ShapeFromSizes(const Operand& sizes, std::string_view what);
// `x` grown by a [rank, 2] matrix of paddings, which may not be negative.
absl::StatusOr<Shape> PaddedShape(const Shape& x, const Operand& paddings);
// One flag for each axis. An axis may not be named twice.
absl::StatusOr<absl::InlinedVector<bool, 8>> AxisFlags(const Axes& axes, int rank);
// `shape` with another axis before `axis`, and with another size there.
Shape WithNewAxis(const Shape& shape, int axis, int64_t size);
Shape WithSize(Shape shape, int axis, int64_t size);

// ---- For building graphs.

inline std::vector<int64_t> SizesOf(const Shape& shape) { return {shape.begin(), shape.end()}; }
// Whether `value` is a constant of integers that all equal `expected`.
bool IsAll(Value value, int64_t expected);
// The scalar zero of any dtype: an empty string, too.
Value ZeroOf(Builder& builder, DType dtype);
Value Zeros(Value shape, DType dtype);
// x, which has one element, as a scalar; x as a vector.
Value AsScalar(Value x);
Value Flatten(Value x);
// Axes [begin, end) of x's shape, and the product of their sizes. Both are int64.
Value ShapeOfAxes(Value x, int begin, int end);
Value SizeOfAxes(Value x, int begin, int end);
// 0, 1, ..., count - 1.
inline Value Iota(Value count) { return Range(ScalarLike(count, 0), count, ScalarLike(count, 1)); }
inline Value Int64(Value x) { return Cast(x, DType::kInt64); }
// x, or an error unless it has that rank.
inline Value OfRank(Value x, int rank) { return EnsureShape(x, Shape::OfRank(rank)); }
// `size` items of one axis from `begin` on. Both are int64 scalars, and x's rank is known.
Value SliceAxis(Value x, int axis, Value begin, Value size);
// Items [begin, end) of a vector. A negative `end` counts from the end, and none goes to it.
Value SubVector(Value vector, int64_t begin, std::optional<int64_t> end = std::nullopt);
// The coordinates of the true elements of `mask`, as rows; and their positions in a vector.
Value Where(Value mask);
inline Value PositionsOf(Value mask) { return Flatten(Where(mask)); }
// ScatterNd into the first axis, at a vector of indices.
Value ScatterRows(ScatterKind kind, Value x, Value rows, Value updates);
// For each size of the vector `shape`, whether its axis is among `axes`, which may be negative.
Value AxisMask(Value shape, Value axes);
// Checks that two vectors of sizes are equal; or are so wherever `mask` is false.
void CheckSame(Value shape, Value other);
void CheckSameBut(Value mask, Value shape, Value other);
// The distinct items of x's first axis, numbered in the order in which they appear. All are int64 vectors.
struct Distinct {
  explicit Distinct(Value x);
  Value firsts;  // Where each distinct item first appears.
  Value ids;     // The number of each item of x.
  Value counts;
};
// Column `column` of a matrix.
Value ColumnOf(Value matrix, int64_t column);

}  // namespace runnel
