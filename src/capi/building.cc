// Adding nodes and gradients to a graph.
#include "capi/objects.h"

namespace runnel::capi {
namespace {

absl::StatusOr<TF_Operation*> Finish(TF_OperationDescription& description) {
  RETURN_IF_ERROR(description.error);
  ASSIGN_OR_RETURN(const CheckedNode checked, CheckNode(description.node));
  GraphState& graph = *description.graph;
  const NewNode& node = description.node;
  const std::lock_guard lock(graph.mutex);
  // Such a name would read as a reference to another node.
  if (node.name.empty() || node.name.starts_with('^'))
    return Invalid("a node cannot have the name \"", node.name, '"');
  if (graph.by_name.contains(node.name)) return Invalid("the graph has another node named ", node.name);
  return &graph.Add({&graph,
                     static_cast<int>(graph.operations.size()),
                     node.name,
                     node.op,
                     node.device,
                     description.inputs,
                     description.control_inputs,
                     checked.outputs,
                     description.empty_lists,
                     {},
                     checked.attrs},
                    checked.graph_def);
}

bool IsPrefixTaken(const GraphState& graph, const std::string& prefix) {
  const std::string scope = prefix + "/";
  const auto below = graph.by_name.lower_bound(scope);
  return graph.by_name.contains(prefix) || (below != graph.by_name.end() && below->first.starts_with(scope));
}

std::vector<std::string> NamesOf(const TF_Output* tensors, int count) {
  std::vector<std::string> names;
  for (int i = 0; tensors != nullptr && i < count; ++i) names.push_back(NameOf(tensors[i]));
  return names;
}

}  // namespace
}  // namespace runnel::capi

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op, const char* name) {
  return new TF_OperationDescription{{{name, op}}, graph->state.get()};
}

void TF_SetDevice(TF_OperationDescription* node, const char* device) { node->node.device = device; }
void TF_AddInput(TF_OperationDescription* node, TF_Output input) { TF_AddInputList(node, &input, 1); }

void TF_AddInputList(TF_OperationDescription* node, const TF_Output* inputs, int count) {
  std::vector<runnel::NewNode::Input>& group = node->node.inputs.emplace_back();
  for (const TF_Output input : std::span(inputs, count)) {
    if (input.oper == nullptr || input.oper->graph != node->graph || input.index < 0 ||
        input.index >= std::ssize(input.oper->outputs)) {
      node->error.Update(runnel::Invalid("node ", node->node.name, ": input ", node->inputs.size(),
                                         " is no tensor of its graph"));
      return;
    }
    group.push_back({runnel::capi::NameOf(input), input.oper->outputs[input.index]});
    node->inputs.push_back(input);
  }
}

void TF_AddControlInput(TF_OperationDescription* node, TF_Operation* input) {
  if (input == nullptr || input->graph != node->graph)
    return node->error.Update(
        runnel::Invalid("node ", node->node.name, ": a control input is no node of its graph"));
  node->node.control_inputs.push_back(input->name);
  node->control_inputs.push_back(input);
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* node, TF_Status* status) {
  const std::unique_ptr<TF_OperationDescription> owned(node);
  TF_Operation* finished = nullptr;
  runnel::capi::Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(finished, runnel::capi::Finish(*node));
    return absl::OkStatus();
  });
  return finished;
}

void TF_AddGradients(TF_Graph* graph, TF_Output* ys, int y_count, TF_Output* xs, int x_count,
                     TF_Output* weights, TF_Status* status, TF_Output* gradients) {
  TF_AddGradientsWithPrefix(graph, nullptr, ys, y_count, xs, x_count, weights, status, gradients);
}

void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* ys, int y_count, TF_Output* xs,
                               int x_count, TF_Output* weights, TF_Status* status, TF_Output* gradients) {
  using namespace runnel::capi;
  Report(status, [&]() -> absl::Status {
    GraphState& state = *graph->state;
    const std::lock_guard lock(state.mutex);
    std::string scope = prefix != nullptr ? prefix : "gradients";
    if (prefix != nullptr && IsPrefixTaken(state, scope))
      return runnel::Invalid("the graph already has nodes under ", scope);
    for (int number = 1; IsPrefixTaken(state, scope); ++number) scope = runnel::Cat("gradients_", number);
    ASSIGN_OR_RETURN(runnel::GraphDef whole, state.Whole());
    ASSIGN_OR_RETURN(whole, whole.WithGradients(scope, NamesOf(ys, y_count), NamesOf(xs, x_count),
                                                NamesOf(weights, y_count)));
    state.Extend(std::move(whole));
    for (int i = 0; i < x_count; ++i) gradients[i] = {state.by_name.at(runnel::Cat(scope, "/x_", i)), 0};
    return absl::OkStatus();
  });
}
