// Claims for float32 work that is bound by memory rather than by multiplication.
#pragma once

#include "devices/cpu/claims.h"

namespace runnel::cpu {

void ClaimNormalizations(Claims& claims);

// Reduce, Softmax and LogSoftmax.
void ClaimReductions(Claims& claims);

void ClaimTransposes(Claims& claims);

// Fuses whatever elementwise nodes are left, so it comes last.
void ClaimElementwise(Claims& claims);

}  // namespace runnel::cpu
