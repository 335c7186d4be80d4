// What solve.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel::linalg {

// x moved one place along a negative axis, toward its start if `earlier`, with a zero coming in.
Value Shifted(Value x, int axis, bool earlier);

}  // namespace runnel::linalg
