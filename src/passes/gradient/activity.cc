#include "passes/gradient/activity.h"

#include <algorithm>

#include "core/dtypes.h"

namespace runnel {
namespace {

using Marks = std::vector<Mask>;

Marks NoMarks(const Graph& graph) {
  Marks marks;
  for (const Node& node : graph.nodes) marks.emplace_back(node.outputs.size());
  return marks;
}

Mask MarksOf(const Marks& marks, const std::vector<Edge>& edges) {
  Mask mask;
  for (Edge edge : edges) mask.push_back(marks[edge.node][edge.index]);
  return mask;
}

bool Any(const Mask& mask, size_t first = 0) {
  return std::find(mask.begin() + static_cast<int64_t>(first), mask.end(), true) != mask.end();
}

// Sets in `mask`, from `first` on, what is set in `more`; says whether that changed it.
bool Include(Mask& mask, const Mask& more, size_t first = 0) {
  bool changed = false;
  for (size_t i = 0; i < more.size() && first + i < mask.size(); ++i) {
    changed |= more[i] && !mask[first + i];
    if (more[i]) mask[first + i] = true;
  }
  return changed;
}

// Where the inputs that a node is differentiated by begin.
size_t FirstOperand(const Node& node) {
  if (node.op == OpId::kCustomGradient) return node.outputs.size();
  return node.op == OpId::kIf || node.op == OpId::kCase ? 1 : 0;
}

void SpreadForward(const Graph& graph, Marks& varied);
Marks SpreadBackward(const Graph& graph, const Mask& results);

Mask VariedResults(const Graph& body, const Mask& inputs, size_t first) {
  Marks varied = NoMarks(body);
  for (int i = 0; i < body.arg_count; ++i) varied[i][0] = inputs[first + i];
  SpreadForward(body, varied);
  return MarksOf(varied, body.results);
}

// For a loop, this also marks in `inputs` the carried values that come to vary.
Mask VariedOutputs(const Node& node, Mask& inputs) {
  Mask outputs(node.outputs.size());
  if (!Any(inputs, FirstOperand(node))) return outputs;
  if (node.op == OpId::kWhile) {
    while (Include(inputs, VariedResults(*node.bodies[1], inputs, 0))) {
    }
    Include(outputs, inputs);
  } else if (node.bodies.empty()) {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = CarriesDerivative(node.outputs[i].dtype);
  } else {
    for (const auto& body : node.bodies) Include(outputs, VariedResults(*body, inputs, 1));
  }
  return outputs;
}

void SpreadForward(const Graph& graph, Marks& varied) {
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    Mask inputs = MarksOf(varied, graph.nodes[id].inputs);
    Include(varied[id], VariedOutputs(graph.nodes[id], inputs));
  }
}

Mask UsefulArguments(const Graph& body, const Mask& results) {
  const Marks useful = SpreadBackward(body, results);
  Mask arguments;
  for (int i = 0; i < body.arg_count; ++i) arguments.push_back(useful[i][0]);
  return arguments;
}

Mask UsefulInputs(const Node& node, Mask outputs) {
  Mask inputs(node.inputs.size());
  if (!Any(outputs)) return inputs;
  if (node.op == OpId::kWhile) {
    Include(inputs, outputs);
    do {
      Include(inputs, UsefulArguments(*node.bodies[1], outputs));
    } while (Include(outputs, inputs));
  } else if (node.bodies.empty()) {
    std::fill(inputs.begin() + static_cast<int64_t>(FirstOperand(node)), inputs.end(), true);
  } else {
    for (const auto& body : node.bodies) Include(inputs, UsefulArguments(*body, outputs), 1);
  }
  return inputs;
}

Marks SpreadBackward(const Graph& graph, const Mask& results) {
  Marks useful = NoMarks(graph);
  const auto mark = [&](const std::vector<Edge>& edges, const Mask& mask) {
    for (size_t i = 0; i < edges.size(); ++i) {
      if (mask[i] && CarriesDerivative(graph.type(edges[i]).dtype))
        useful[edges[i].node][edges[i].index] = true;
    }
  };
  mark(graph.results, results);
  for (size_t id = graph.nodes.size(); id-- > 0;)
    mark(graph.nodes[id].inputs, UsefulInputs(graph.nodes[id], useful[id]));
  return useful;
}

Mask Both(Mask a, const Mask& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] && b[i];
  return a;
}

}  // namespace

bool CarriesDerivative(DType dtype) { return (kDifferentiable | DType::kVariant).contains(dtype); }

Activity::Activity(const Graph& graph, const std::vector<Edge>& sources, const Mask& outputs)
    : graph_(graph), varied_(NoMarks(graph)), useful_(SpreadBackward(graph, outputs)) {
  for (Edge source : sources) varied_[source.node][source.index] = true;
  SpreadForward(graph, varied_);
}

Activity::Interface Activity::InterfaceOf(int node) const {
  const Node& control = graph_.nodes[node];
  Mask inputs = MarksOf(varied_, control.inputs);
  const Mask outputs = VariedOutputs(control, inputs);
  inputs = Both(inputs, UsefulInputs(control, useful_[node]));
  if (control.op == OpId::kWhile)
    return {inputs, Mask(inputs.begin(), inputs.begin() + static_cast<int64_t>(outputs.size()))};
  return {Mask(inputs.begin() + 1, inputs.end()), Both(outputs, useful_[node])};
}

}  // namespace runnel
