// Moving elements of any dtype between tensors. Callers check the bounds; large copies are threaded.
#pragma once

#include <cstdint>
#include <span>

#include "core/shapes.h"
#include "runnel/extend/context.h"
#include "runnel/tensor.h"

namespace runnel {

// Where the elements of a box lie in a tensor. A stride may be negative, or zero in a source.
struct Strided {
  int64_t offset = 0;
  Dims strides;
};

// The box that starts at index `begin` of a tensor of this shape, or at its first element.
Strided BoxAt(const Shape& shape, std::span<const int64_t> begin = {});
// All of a tensor of this shape, as the source of a broadcast to `rank` axes.
Strided BroadcastBox(const Shape& shape, int rank);

void CopyStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& from,
                 const Strided& source, Tensor& to, const Strided& target);
// Repeats the first element of `value`.
void FillStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& value, Tensor& to,
                 const Strided& target);
void FillAll(const Context& context, const Tensor& value, Tensor& to);

// A box of `x` as a tensor of `shape`, which has as many elements. It shares x's when they are contiguous.
absl::StatusOr<Tensor> ReadStrided(const Context& context, std::span<const int64_t> sizes, const Tensor& x,
                                   const Strided& source, Shape shape);

// Sees `from` as [batches, outer, rows, run] and `indices` as [batches, count], and fills `to`, which is
// [batches, outer, count, run], with the runs that they name.
struct GatherDims {
  int64_t batches = 1;
  int64_t outer = 1;
  int64_t rows = 0;
  int64_t run = 1;
};
void GatherRuns(const Context& context, const GatherDims& dims, const Tensor& from,
                std::span<const int64_t> indices, Tensor& to);
// The items of x's first axis with those indices.
absl::StatusOr<Tensor> TakeRows(const Context& context, const Tensor& x, std::span<const int64_t> indices);

// Copies the i-th run of `from` to run indices[i] of `to`, in order. A negative index skips its run.
void ScatterRuns(const Tensor& from, std::span<const int64_t> indices, int64_t run, Tensor& to);

}  // namespace runnel
