// Claims for work that is bound by memory rather than by multiplication.
#pragma once

#include "devices/cpu/claims.h"

namespace runnel::cpu {

void ClaimNormalizations(Claims& claims);

// Reduce, Softmax and LogSoftmax.
void ClaimReductions(Claims& claims);

void ClaimTransposes(Claims& claims);

void ClaimMagnitudes(Claims& claims);

void ClaimSegments(Claims& claims);

// Fuses whatever elementwise nodes are left, and any reduction that alone reads a group.
void ClaimElementwise(Claims& claims);

}  // namespace runnel::cpu
