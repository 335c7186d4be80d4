#pragma once

#include "devices/cpu/claims.h"

namespace runnel::cpu {

// Chains of ops on single elements, with the branches and loops that hold nothing else.
void ClaimScalars(Claims& claims);

}  // namespace runnel::cpu
