// Arithmetic on shapes that may be partly unknown, for shape rules and kernels alike.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "runnel/shape.h"

namespace runnel {

// A short list of sizes, strides or indices.
using Dims = absl::InlinedVector<int64_t, 6>;

constexpr bool Known(int64_t size) { return size >= 0; }
constexpr bool Compatible(int64_t a, int64_t b) { return a == b || !Known(a) || !Known(b); }
// The known one of two compatible sizes.
constexpr int64_t MergeDims(int64_t a, int64_t b) { return Known(a) ? a : b; }
// Unknown when either is, and INT64_MAX on overflow, which no allocation accepts.
int64_t AddDims(int64_t a, int64_t b);
int64_t MultiplyDims(int64_t a, int64_t b);
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

// Whether one tensor could have both shapes.
bool Compatible(const Shape& a, const Shape& b);
// Whether every tensor of shape `specific` also has shape `general`.
bool Refines(const Shape& specific, const Shape& general);
// All that either says of one tensor, or an error when they disagree.
absl::StatusOr<Shape> Merge(const Shape& a, const Shape& b);
// Only what both say.
Shape Relax(const Shape& a, const Shape& b);
// NumPy's rule.
absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);
// Whether broadcasting `x` with `other` certainly leaves x's shape as it is.
bool Absorbs(const Shape& x, const Shape& other);

// `shape`, which gets that rank if it had none; otherwise "`what` must have rank 2, but its shape is [3]".
absl::StatusOr<Shape> WithRank(const Shape& shape, int rank, std::string_view what);
absl::Status RequireRankAtLeast(const Shape& shape, int rank, std::string_view what);
// Maps an axis of [-rank, rank) into [0, rank).
absl::StatusOr<int> ResolveAxis(int64_t axis, int rank);
// The size of an axis, negative ones counting from the end; unknown when the shape has no such axis.
int64_t DimOrUnknown(const Shape& shape, int64_t axis);

// These three keep an unknown rank unknown. Positions must lie in [0, rank].
Shape SubShape(const Shape& shape, int begin, int end);
Shape SubShape(const Shape& shape, int begin);
Shape Concatenate(const Shape& a, const Shape& b);

// The product of the sizes of axes [begin, end).
int64_t SizeOfAxes(const Shape& shape, int begin, int end);
// In elements, for a static shape.
Dims RowMajorStrides(const Shape& shape);

}  // namespace runnel
