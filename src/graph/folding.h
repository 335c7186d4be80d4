// Computing a node while its graph is built.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/op_kernel.h"

namespace runnel {

// The outputs of a pure node whose inputs are all known. Nothing when it fails, which it will again if it
// ever runs, or when its outputs are better not kept. Without `optimize`, only arithmetic on shapes is
// folded.
std::optional<std::vector<Tensor>> FoldConstants(const OpKernel& op, Operands inputs,
                                                 std::span<const TensorType> outputs, bool optimize,
                                                 Context& context);

// A partial value is a short integer tensor, such as a shape, of which only some elements are known.
// This gives one for each output of a node that takes a shape or rearranges one, and otherwise none.
std::vector<Tensor> FoldPartially(const Op& op, const OpKernel& kernel, Operands inputs,
                                  std::span<const TensorType> outputs, Context& context);
std::optional<int64_t> PartialElement(const Tensor& partial, int64_t index);
bool IsWhollyKnown(const Tensor& partial);

}  // namespace runnel
