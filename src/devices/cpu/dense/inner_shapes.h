// Where sizes are unknown, a graph asks for the shapes of values that a fusion never makes.
#pragma once

#include <span>

#include "devices/cpu/claims.h"

namespace runnel::cpu::dense {

// Claims a Shape node, to work it out from the inputs of `nodes` without running them. They compute its
// operand, and are MatMul, Transpose, Reshape, Softmax and elementwise nodes.
void ClaimInnerShape(Claims& claims, std::span<const int> nodes, int shape);

}  // namespace runnel::cpu::dense
