// Where sizes are unknown, a graph asks for the shapes of values that a fusion never makes.
#pragma once

#include <span>

#include "devices/cpu/claims.h"

namespace runnel::cpu::dense {

// Claims an InnerShape node, or one of NodeGroup::ShapeGroups, to work out the shape without running
// anything.
void ClaimInnerShape(Claims& claims, const NodeGroup& group);

}  // namespace runnel::cpu::dense
