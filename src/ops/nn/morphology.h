// What morphology.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// Adds each cotangent to the element of `like` that won its window.
Value RouteTo(Value like, Value positions, Value dy);

}  // namespace runnel
