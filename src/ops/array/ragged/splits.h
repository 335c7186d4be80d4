// A ragged tensor is a tensor of values under vectors of splits, outermost first. Row i of one level holds
// items splits[i] to splits[i + 1] of the next.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/extend/context.h"

namespace runnel {

// The vectors as int64. An error unless each rises from 0 to the number of rows below it.
absl::StatusOr<std::vector<Tensor>> CheckedSplits(Context& context, std::span<const Tensor> splits,
                                                  const Shape& values);
// The length of the longest row.
int64_t WidestRow(const Tensor& splits);
// An int64 tensor as `dtype`, which is int32 or int64; an error if its last element does not fit.
absl::StatusOr<Tensor> NarrowSplits(Context& context, Tensor splits, DType dtype);

}  // namespace runnel
