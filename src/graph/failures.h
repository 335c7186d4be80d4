// Which nodes may be moved or dropped without gaining or losing an error.
#pragma once

#include "graph/op_kernel.h"

namespace runnel {

// Whether a node whose shape rule has passed succeeds for all values of its inputs, memory permitting.
bool CannotFail(const Op& op, const Values& inputs);

}  // namespace runnel
