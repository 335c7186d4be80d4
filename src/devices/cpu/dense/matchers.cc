#include "devices/cpu/dense/matchers.h"

#include <algorithm>

#include "core/dtypes.h"
#include "devices/cpu/dense/inner_shapes.h"

namespace runnel::cpu::dense {

void ClaimDense(Claims& claims, WeightCache& cache) {
  const Fusion empty(claims);
  for (int id = 0; id < claims.size(); ++id) {
    if (!empty.IsFree(id)) continue;
    const Node& node = claims.node(id);
    if (node.op == OpId::kInnerShape) {
      NodeGroup group(claims);
      group.Take(id);
      for (const Edge input : node.inputs) group.AddInput(input);
      ClaimInnerShape(claims, group);
    }
    const DType dtype = node.outputs[0].dtype;
    if (node.op == OpId::kMatMul && (kFloating | DType::kInt32).contains(dtype))
      ClaimMatMul(empty, cache, id);
    if ((node.op == OpId::kCholesky || node.op == OpId::kSolve) && dtype == DType::kFloat64)
      ClaimSolver(empty, id);
    const auto is_narrow = [&](Edge input) { return kHalves.contains(claims.graph().type(input).dtype); };
    if (dtype != DType::kFloat32 || std::any_of(node.inputs.begin(), node.inputs.end(), is_narrow)) continue;
    if (node.op == OpId::kAttention) ClaimAttention(empty, id);
    if (node.op == OpId::kConv) ClaimConv(empty, cache, id);
    if (node.op == OpId::kConvInputGrad) ClaimConvInputGrad(empty, cache, id);
    if (node.op == OpId::kConvFilterGrad) ClaimConvFilterGrad(empty, id);
    if (node.op == OpId::kPool) ClaimPool(empty, id);
    if (node.op == OpId::kMaxPoolGrad) ClaimMaxPoolGrad(empty, id);
  }
}

}  // namespace runnel::cpu::dense
