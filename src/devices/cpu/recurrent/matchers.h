#pragma once

#include "devices/cpu/claims.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu {

// Recurrences whose cell is made of products with constant weights and elementwise ops.
// `cache` must outlive the kernels.
void ClaimScans(Claims& claims, dense::WeightCache& cache);

}  // namespace runnel::cpu
