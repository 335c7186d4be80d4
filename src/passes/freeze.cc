#include <set>

#include "core/variable.h"
#include "graph/builder.h"
#include "passes/passes.h"

namespace runnel {
namespace {

Variable* VariableIn(const Tensor* handle) {
  if (handle == nullptr || handle->dtype() != DType::kResource || handle->size() != 1) return nullptr;
  return dynamic_cast<Variable*>(handle->data<Handle>()->get());
}

// Keras on JAX assigns every weight that is not trainable the value that it has just read.
bool WritesBack(const Graph& graph, const Node& node) {
  if (node.op != OpId::kAssignVariable) return false;
  const Node& source = graph.nodes[node.inputs[1].node];
  return source.op == OpId::kReadVariable &&
         VariableIn(graph.constant(source.inputs[0])) == VariableIn(graph.constant(node.inputs[0]));
}

// The variables whose handles go anywhere but to a read, and which the graph may therefore change.
void FindExposedVariables(const Graph& graph, std::set<const Variable*>& exposed) {
  for (const Node& node : graph.nodes) {
    if (WritesBack(graph, node)) continue;
    // A gradient mark only carries its inputs along.
    const size_t used = node.op == OpId::kCustomGradient ? node.outputs.size() : node.inputs.size();
    for (size_t i = 0; i < used && node.op != OpId::kReadVariable; ++i)
      exposed.insert(VariableIn(graph.constant(node.inputs[i])));
    for (const auto& body : node.bodies) FindExposedVariables(*body, exposed);
  }
  for (Edge result : graph.results) exposed.insert(VariableIn(graph.constant(result)));
}

}  // namespace

absl::StatusOr<GraphPtr> Freeze(const GraphPtr& graph, bool variables, Context& context) {
  std::set<const Variable*> exposed;
  if (variables) FindExposedVariables(*graph, exposed);
  return Rebuild(*graph, context, [&](const Node& node, const Values& inputs) -> std::optional<Values> {
    const bool assigns = node.op == OpId::kAssignVariable;
    Variable* variable =
        variables && (assigns || node.op == OpId::kReadVariable) ? VariableIn(inputs[0].constant()) : nullptr;
    if (variable == nullptr || exposed.contains(variable)) return std::nullopt;
    if (assigns) return inputs[1].constant() != nullptr ? std::optional(Values()) : std::nullopt;
    const Tensor value = variable->Freeze();
    if (!value.has_value() || value.dtype() != node.outputs[0].dtype) return std::nullopt;
    return Values{inputs[0].builder().Const(value)};
  });
}

}  // namespace runnel
