#include "graph/builder.h"
#include "graph/replace.h"
#include "graph/widening.h"
#include "passes/passes.h"

namespace runnel {

absl::StatusOr<GraphPtr> Widen(const GraphPtr& graph, Context& context) {
  const auto narrow = [](const Node& node) { return dynamic_cast<const WideningKernel*>(node.kernel.get()); };
  if (!AnyNode(*graph, [&](const Node& node) { return narrow(node) != nullptr; })) return graph;
  return Rebuild(*graph, context, [&](const Node& node, const Values& inputs) -> std::optional<Values> {
    if (const WideningKernel* kernel = narrow(node)) return kernel->Expand(inputs);
    return std::nullopt;
  });
}

}  // namespace runnel
