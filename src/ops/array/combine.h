// Arithmetic that merges runs of one tensor into those of another.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "runnel/extend/ops.h"
#include "runnel/tensor.h"

namespace runnel {

// Combines the i-th run of `from` into run indices[i] of `to`, in order. A negative index skips its run.
// Integers wrap around, and a sum of bools is their disjunction.
absl::Status CombineRuns(ScatterKind combiner, const Tensor& from, std::span<const int64_t> indices,
                         int64_t run, Tensor& to);

}  // namespace runnel
