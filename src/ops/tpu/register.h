#pragma once

#include <cstdint>

namespace runnel {

inline constexpr int64_t kMostReplicas = 4096;

class OpRegistry;

void RegisterTpuOps(OpRegistry& ops);

}  // namespace runnel
