// What the kernels share that read a table's rows in place of a Gather.
#pragma once

#include <algorithm>
#include <span>

#include "runnel/extend/matching.h"

namespace runnel::cpu {

// Whether a Gather of whole rows computes `edge`, for one use alone.
inline bool IsPrivateLookup(const NodeGroup& group, Edge edge) {
  if (!group.IsPrivate(edge, OpId::kGather)) return false;
  const op::Gather& gather = *group.node(edge.node).As<op::Gather>();
  return gather.axis == 0 && gather.batch_dims == 0;
}

inline bool AreBelow(std::span<const int64_t> indices, int64_t rows) {
  return std::all_of(indices.begin(), indices.end(),
                     [rows](int64_t index) { return index >= 0 && index < rows; });
}

}  // namespace runnel::cpu
