// What the kernels with one input and one output share.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>

#include "core/dtypes.h"
#include "devices/cpu/claims.h"

namespace runnel::cpu {

using KernelMaker = std::shared_ptr<const Kernel> (*)(const Graph&, const Node&);

// Makes a cluster of each free node of `op` and of those dtypes for which `make` gives a kernel.
inline void ClaimSingles(Claims& claims, OpId op, std::string_view label, DTypeSet dtypes, KernelMaker make) {
  const Graph& graph = claims.graph();
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (claims.is_taken(id) || node.op != op || !dtypes.contains(node.outputs[0].dtype)) continue;
    std::shared_ptr<const Kernel> kernel = make(graph, node);
    if (kernel == nullptr) continue;
    const int64_t size = std::max<int64_t>(graph.type(node.inputs[0]).shape.num_elements(), 0);
    claims.Add(
        {{id}, node.inputs, {{id, 0}}, std::move(kernel), std::string(label), static_cast<double>(size)});
  }
}

// `x` itself when it may be overwritten, and otherwise room for as much.
inline absl::StatusOr<Tensor> ReuseOrAllocate(const Context& context, const Tensor& x) {
  if (x.is_exclusive()) return x;
  return context.Allocate(x.dtype(), x.shape());
}

}  // namespace runnel::cpu
