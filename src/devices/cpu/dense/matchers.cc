#include "devices/cpu/dense/matchers.h"

namespace runnel::cpu::dense {

void ClaimDense(Claims& claims, WeightCache& cache) {
  const Fusion empty(claims);
  const auto is = [&](int id, std::string_view op) {
    const Node& node = claims.node(id);
    return node.op == op && empty.IsFree(id) && node.outputs[0].dtype == DType::kFloat32;
  };
  const auto count = static_cast<int>(claims.graph().nodes.size());
  for (int id = 0; id < count; ++id) {
    if (is(id, "Softmax")) ClaimAttention(empty, id);
  }
  for (int id = 0; id < count; ++id) {
    if (is(id, "MatMul")) ClaimMatMul(empty, cache, id);
    if (is(id, "Conv")) ClaimConv(empty, cache, id);
    if (is(id, "ConvInputGrad")) ClaimConvInputGrad(empty, cache, id);
    if (is(id, "ConvFilterGrad")) ClaimConvFilterGrad(empty, id);
    if (is(id, "Pool")) ClaimPool(empty, id);
  }
}

}  // namespace runnel::cpu::dense
