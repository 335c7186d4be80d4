#pragma once

#include "devices/cpu/claims.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu {

// Counted loops that read and fill tensor lists, and whose step is made of products with constant weights and
// elementwise ops: recurrent layers, whatever their cell. Takes the list ops around a loop with it.
// `cache` must outlive the kernels.
void ClaimScans(Claims& claims, dense::WeightCache& cache);

}  // namespace runnel::cpu
