#include "graph/builder.h"
#include "graph/replace.h"
#include "graph/widening.h"
#include "passes/passes.h"
#include "runnel/extend/matching.h"

namespace runnel {
namespace {

// A cast of a layer's constant weights would be folded, and take several times their memory.
bool KeepsItsWeights(const Node& node, const Values& inputs) {
  const auto* product = node.As<op::MatMul>();
  return product != nullptr && !product->transpose_a && inputs[1].constant() != nullptr &&
         inputs[1].rank() == 2 && SumsNarrowFactors(*product, inputs[1].dtype());
}

}  // namespace

absl::StatusOr<GraphPtr> Widen(const GraphPtr& graph, Context& context) {
  const auto narrow = [](const Node& node) { return dynamic_cast<const WideningKernel*>(node.kernel.get()); };
  if (!AnyNode(*graph, [&](const Node& node) { return narrow(node) != nullptr; })) return graph;
  return Rebuild(*graph, context, [&](const Node& node, const Values& inputs) -> std::optional<Values> {
    const WideningKernel* kernel = narrow(node);
    return kernel == nullptr || KeepsItsWeights(node, inputs) ? std::nullopt
                                                              : std::optional(kernel->Expand(inputs));
  });
}

}  // namespace runnel
