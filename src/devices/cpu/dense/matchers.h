// Claims for work that is bound by multiplication: products, convolutions and their neighbours.
#pragma once

#include "devices/cpu/claims.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {

// `cache` must outlive the kernels.
void ClaimDense(Claims& claims, WeightCache& cache);

// Each starts from a free node of the op that it is for.
void ClaimAttention(Fusion fusion, int node);
void ClaimMatMul(Fusion fusion, WeightCache& cache, int node);
void ClaimConv(Fusion fusion, WeightCache& cache, int node);
void ClaimConvInputGrad(Fusion fusion, WeightCache& cache, int node);
void ClaimConvFilterGrad(Fusion fusion, int node);
void ClaimPool(Fusion fusion, int node);
void ClaimMaxPoolGrad(Fusion fusion, int node);
void ClaimSolver(Fusion fusion, int node);

// These go on from a product with constant weights that the fusion has taken. For the first it may be a
// pointwise Conv.
void ClaimLinear(Fusion fusion, WeightCache& cache, int node, bool transposed);
void ClaimNarrowLinear(Fusion fusion, WeightCache& cache, int node);

}  // namespace runnel::cpu::dense
