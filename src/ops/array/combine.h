// Arithmetic that merges runs of one tensor into those of another.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "runnel/tensor.h"

namespace runnel {

enum class Combiner : uint8_t { kSet, kAdd, kMul, kDiv, kMax, kMin };

// Combines the i-th run of `from` into run indices[i] of `to`, in order. A negative index skips its run.
// Integers wrap around, and a sum of bools is their disjunction.
absl::Status CombineRuns(Combiner combiner, const Tensor& from, std::span<const int64_t> indices, int64_t run,
                         Tensor& to);

}  // namespace runnel
