#include "graph/optimize.h"

#include <set>

#include "core/variable.h"
#include "graph/builder.h"
#include "graph/layout.h"
#include "graph/prune.h"

namespace runnel {
namespace {

Variable* VariableIn(const Tensor* handle) {
  if (handle == nullptr || handle->dtype() != DType::kResource || handle->size() != 1) return nullptr;
  return dynamic_cast<Variable*>(handle->data<Handle>()->get());
}

// The variables whose handles go anywhere but to a read, and which the graph may therefore change.
void FindExposedVariables(const Graph& graph, std::set<const Variable*>& exposed) {
  for (const Node& node : graph.nodes) {
    // A gradient mark only carries its inputs along.
    const size_t used = node.op == "CustomGradient" ? node.outputs.size() : node.inputs.size();
    for (size_t i = 0; i < used && node.op != "ReadVariable"; ++i)
      exposed.insert(VariableIn(graph.constant(node.inputs[i])));
    for (const auto& body : node.bodies) FindExposedVariables(*body, exposed);
  }
  for (Edge result : graph.results) exposed.insert(VariableIn(graph.constant(result)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> Optimize(const Graph& graph, const OptimizeOptions& options,
                                                      Context& context) {
  std::set<const Variable*> exposed;
  if (options.freeze_variables) FindExposedVariables(graph, exposed);
  const auto rewrite = [&](const Node& node, const Values& inputs) -> std::optional<Values> {
    if (node.op != "ReadVariable") return SinkTransposes(node, inputs);
    Variable* variable = VariableIn(inputs[0].constant());
    if (!options.freeze_variables || variable == nullptr || exposed.contains(variable)) return std::nullopt;
    const Tensor value = variable->Freeze();
    if (!value.has_value() || value.dtype() != node.outputs[0].dtype) return std::nullopt;
    return Values{inputs[0].builder().Const(value)};
  };

  std::vector<TensorType> types;
  for (int i = 0; i < graph.arg_count; ++i) types.push_back(graph.type({i, 0}));
  const auto recipe = [&](Builder& builder, const Values& args) {
    return builder.Inline(graph, args, rewrite);
  };
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> rebuilt, BuildGraph(context, types, recipe, {}));
  return PruneBodies(std::move(rebuilt));
}

}  // namespace runnel
