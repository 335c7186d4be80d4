// Reading, copying and joining the elements of tensors of any dtype.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/shapes.h"
#include "runnel/extend/context.h"
#include "runnel/tensor.h"

namespace runnel {

// The tensors have one dtype, and the ranges lie within them.
void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count);
// Repeats the first element of `value`.
void FillElements(const Tensor& value, Tensor& to, int64_t to_offset, int64_t count);

// `tensor` itself when it is_exclusive(), otherwise a copy.
absl::StatusOr<Tensor> MakeExclusive(Context& context, Tensor tensor);
// Items of one dtype and shape along a new first axis. There must be at least one.
absl::StatusOr<Tensor> StackTensors(Context& context, std::span<const Tensor> items);
// Item `row` of the first axis, and items [begin, end) of it. Neither copies.
Tensor RowOf(const Tensor& tensor, int64_t row);
Tensor RowsOf(const Tensor& tensor, int64_t begin, int64_t end);

// An element of any integer or bool tensor; of any real one.
int64_t IntAt(const Tensor& tensor, int64_t index);
double RealAt(const Tensor& tensor, int64_t index);
// All the elements of an integer tensor, whatever its shape. For short lists, such as axes.
Dims IntsOf(const Tensor& tensor);
// An integer tensor as int64, so that a kernel need not be compiled for each type of index.
absl::StatusOr<Tensor> AsInt64(Context& context, const Tensor& tensor);
// The value of a scalar, or "`what` must be a scalar".
absl::StatusOr<int64_t> ScalarInt(const Tensor& tensor, std::string_view what);
absl::StatusOr<double> ScalarReal(const Tensor& tensor, std::string_view what);
absl::StatusOr<std::string_view> ScalarString(const Tensor& tensor, std::string_view what);

// Small tensors outside any budget. The dtype is numeric or bool for the first, int32 or int64 for the
// second.
Tensor ScalarOf(DType dtype, double value);
Tensor IntVector(DType dtype, std::span<const int64_t> values);

// The same dtype, shape and elements, numbers by their bits and handles by their address.
bool Identical(const Tensor& a, const Tensor& b);
// The first `limit` elements, for a message: "[1 2 3 ...]".
std::string Summarize(const Tensor& tensor, int64_t limit);

}  // namespace runnel
