#include "bounds.h"

#include <algorithm>

#include "core/elements.h"
#include "core/status.h"
#include "core/subnormals.h"

namespace runnel::differential {
namespace {

std::vector<Bounded> RunLoop(Context& context, const Node& node, std::vector<Bounded> values) {
  while (IntAt(Determined(RunWithBounds(context, *node.bodies[0], values)[0]), 0) != 0) {
    std::vector<Bounded> next = RunWithBounds(context, *node.bodies[1], values);
    std::move(next.begin(), next.end(), values.begin());
  }
  values.resize(node.outputs.size());
  return values;
}

std::vector<Bounded> RunBranch(Context& context, const Node& node, const std::vector<Bounded>& inputs) {
  const int64_t choice = IntAt(Determined(inputs[0]), 0), last = std::ssize(node.bodies) - 1;
  const int64_t branch = node.op == OpId::kIf ? 1 - choice : choice >= 0 && choice < last ? choice : last;
  return RunWithBounds(context, *node.bodies[branch], {inputs.begin() + 1, inputs.end()});
}

}  // namespace

Bounded Bounded::Exact(Tensor value) {
  std::vector<double> radii(value.size());
  return {std::move(value), std::move(radii)};
}

const Tensor& Determined(const Bounded& x) {
  if (std::any_of(x.radii.begin(), x.radii.end(), [](double radius) { return radius != 0; }))
    Throw(absl::AbortedError("a choice or an index is undetermined"));
  return x.value;
}

std::vector<Bounded> RunWithBounds(Context& context, const Graph& graph, std::vector<Bounded> args) {
  const FlushSubnormals flush;
  std::vector<std::vector<Bounded>> outputs;
  outputs.reserve(graph.nodes.size());
  for (Bounded& arg : args) outputs.push_back({std::move(arg)});
  const auto at = [&](const std::vector<Edge>& edges) {
    std::vector<Bounded> values;
    values.reserve(edges.size());
    for (const Edge edge : edges) values.push_back(outputs[edge.node][edge.index]);
    return values;
  };
  for (const Node& node : std::span(graph.nodes).subspan(graph.arg_count)) {
    if (node.op == OpId::kConst) {
      outputs.push_back({Bounded::Exact(node.As<op::Const>()->value)});
    } else if (node.bodies.empty()) {
      outputs.push_back(RunWithBounds(context, node, at(node.inputs)));
    } else {
      outputs.push_back(node.op == OpId::kWhile ? RunLoop(context, node, at(node.inputs))
                                                : RunBranch(context, node, at(node.inputs)));
    }
  }
  return at(graph.results);
}

}  // namespace runnel::differential
