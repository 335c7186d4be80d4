// What tensors_map.cc shares with the lowerings that build its ops.
#pragma once

#include <unordered_map>

#include "graph/define.h"

namespace runnel {

// Each entry is a vector of the three variants that SerializeSparse makes.
inline constexpr int64_t kStoredParts = 3;

}  // namespace runnel
