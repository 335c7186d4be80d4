#include <algorithm>

#include "graph/types.h"
#include "passes/passes.h"

namespace runnel {
namespace {

using Mask = std::vector<bool>;

// Which outputs of each node, and which inputs of each node with bodies, some results need.
struct Liveness {
  std::vector<bool> nodes;
  std::vector<Mask> outputs;
  std::vector<Mask> inputs;
};

Liveness Analyze(const Graph& graph, const Mask& results);

// Says whether that marked anything new.
bool MarkArguments(const Graph& body, const Mask& results, Mask& inputs, int first_argument) {
  const Liveness inner = Analyze(body, results);
  bool changed = false;
  for (int i = 0; i < body.arg_count; ++i) {
    changed |= inner.nodes[i] && !inputs[first_argument + i];
    if (inner.nodes[i]) inputs[first_argument + i] = true;
  }
  return changed;
}

// A loop keeps an output for each value that it carries, so this may widen `outputs`.
Mask NeededInputs(const Node& node, Mask& outputs) {
  Mask inputs(node.inputs.size());
  if (node.op != OpId::kWhile) {
    inputs[0] = true;
    for (const auto& body : node.bodies) MarkArguments(*body, outputs, inputs, 1);
    return inputs;
  }
  std::copy(outputs.begin(), outputs.end(), inputs.begin());
  MarkArguments(*node.bodies[0], {true}, inputs, 0);
  do {
    std::copy_n(inputs.begin(), outputs.size(), outputs.begin());
    MarkArguments(*node.bodies[1], outputs, inputs, 0);
  } while (!std::equal(outputs.begin(), outputs.end(), inputs.begin()));
  return inputs;
}

Liveness Analyze(const Graph& graph, const Mask& results) {
  const size_t count = graph.nodes.size();
  Liveness live{Mask(count), std::vector<Mask>(count), std::vector<Mask>(count)};
  const auto use = [&](Edge edge) {
    live.nodes[edge.node] = true;
    if (graph.nodes[edge.node].bodies.empty()) return;
    live.outputs[edge.node].resize(graph.nodes[edge.node].outputs.size());
    live.outputs[edge.node][edge.index] = true;
  };
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]) use(graph.results[i]);
  }
  for (size_t id = count; id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (!live.nodes[id] && !MustRun(node.effect)) continue;
    live.nodes[id] = true;
    if (!node.bodies.empty()) {
      live.outputs[id].resize(node.outputs.size());
      live.inputs[id] = NeededInputs(node, live.outputs[id]);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.bodies.empty() || live.inputs[id][i]) use(node.inputs[i]);
    }
  }
  return live;
}

template <class T>
std::vector<T> Filter(const std::vector<T>& items, const Mask& keep) {
  std::vector<T> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (keep[i]) kept.push_back(items[i]);
  }
  return kept;
}

std::shared_ptr<const Graph> Prune(const Graph& graph, const Mask& arguments, const Mask& results) {
  const Liveness live = Analyze(graph, results);
  auto pruned = std::make_shared<Graph>();
  std::vector<int> positions(graph.nodes.size());
  const auto remap = [&](std::vector<Edge>& edges) {
    for (Edge& edge : edges) {
      const Mask& outputs = live.outputs[edge.node];
      if (!outputs.empty())
        edge.index = static_cast<int>(std::count(outputs.begin(), outputs.begin() + edge.index, true));
      edge.node = positions[edge.node];
    }
  };
  for (int id = 0; id < static_cast<int>(graph.nodes.size()); ++id) {
    if (id < graph.arg_count ? !arguments[id] : !live.nodes[id]) continue;
    if (id < graph.arg_count) ++pruned->arg_count;
    positions[id] = static_cast<int>(pruned->nodes.size());
    Node& node = pruned->nodes.emplace_back(graph.nodes[id]);
    if (!node.bodies.empty()) {
      const bool is_loop = node.op == OpId::kWhile;
      const Mask body_arguments(live.inputs[id].begin() + (is_loop ? 0 : 1), live.inputs[id].end());
      node.effect = Effect::kNone;
      for (auto& body : node.bodies) {
        const bool is_condition = is_loop && &body == node.bodies.data();
        body = Prune(*body, body_arguments, is_condition ? Mask{true} : live.outputs[id]);
        node.effect = Combine(node.effect, EffectOf(*body));
      }
      node.inputs = Filter(node.inputs, live.inputs[id]);
      node.outputs = Filter(node.outputs, live.outputs[id]);
    }
    remap(node.inputs);
  }
  pruned->results = Filter(graph.results, results);
  remap(pruned->results);
  return pruned;
}

}  // namespace

std::shared_ptr<const Graph> PruneBodies(std::shared_ptr<const Graph> graph) {
  const auto has_bodies = [](const Node& node) { return !node.bodies.empty(); };
  if (std::none_of(graph->nodes.begin(), graph->nodes.end(), has_bodies)) return graph;
  return Prune(*graph, Mask(graph->arg_count, true), Mask(graph->results.size(), true));
}

}  // namespace runnel
