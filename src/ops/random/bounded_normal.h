// What bounded_normal.cc shares with the lowerings that build its ops.
#pragma once

#include <Eigen/Core>

#include "graph/define.h"

namespace runnel {

inline constexpr int kMaxTries = 1000;

}  // namespace runnel
