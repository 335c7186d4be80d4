#include "graph/replace.h"

#include <algorithm>
#include <queue>

#include "absl/container/inlined_vector.h"
#include "core/hash_map.h"
#include "core/status.h"
#include "graph/types.h"

namespace runnel {
namespace {

// A graph with a node added for each replacement, and every use redirected to the node that now supplies it.
struct Contracted {
  std::vector<Node> nodes;
  std::vector<int> places;  // Where each node would like to be in the order.
  std::vector<bool> is_root;
  std::vector<Edge> results;
};

Contracted Contract(Graph graph, std::vector<Replacement> replacements) {
  Contracted out;
  std::vector<int> awaited;  // The last effect that each node has or depends on.
  for (const Node& node : graph.nodes) {
    const int id = static_cast<int>(out.places.size());
    int effect = IsPure(node.effect) ? -1 : id;
    for (const Edge input : node.inputs) effect = std::max(effect, awaited[input.node]);
    awaited.push_back(effect);
    out.places.push_back(2 * id);
    out.is_root.push_back(node.op == OpId::kArg || MustRun(node.effect));
  }
  HashMap<std::pair<int, int>, Edge> suppliers;
  for (auto& [members, outputs, node] : replacements) {
    node.origin = graph.nodes[members.front()].origin;
    int last = 0;
    int last_effect = -1;
    for (const int member : members) {
      const Effect effect = graph.nodes[member].effect;
      node.effect = Combine(node.effect, effect);
      last = std::max(last, member);
      if (!IsPure(effect)) last_effect = std::max(last_effect, member);
      if (member >= graph.arg_count) out.is_root[member] = false;
    }
    for (const Edge output : outputs) {
      const Edge supplied{static_cast<int>(out.places.size()), static_cast<int>(node.outputs.size())};
      suppliers.try_emplace({output.node, output.index}, supplied);
      node.outputs.push_back(graph.type(output));
    }
    // One with effects stands just after its last, or after a later one that it needs.
    for (const Edge input : last_effect >= 0 ? node.inputs : std::vector<Edge>())
      last_effect = std::max(last_effect, awaited[input.node]);
    out.places.push_back(last_effect >= 0 ? 2 * last_effect + 1 : 2 * last);
    out.is_root.push_back(MustRun(node.effect));
  }
  out.nodes = std::move(graph.nodes);
  for (Replacement& replacement : replacements) out.nodes.push_back(std::move(replacement.node));
  out.results = std::move(graph.results);
  const auto redirect = [&](std::vector<Edge>& edges) {
    for (Edge& edge : edges) {
      if (const auto found = suppliers.find({edge.node, edge.index}); found != suppliers.end())
        edge = found->second;
    }
  };
  for (Node& node : out.nodes) redirect(node.inputs);
  redirect(out.results);
  return out;
}

std::vector<int> NeededNodes(const Contracted& graph) {
  std::vector<bool> seen(graph.nodes.size());
  std::vector<int> needed;
  const auto need = [&](int id) {
    if (!seen[id]) needed.push_back(id);
    seen[id] = true;
  };
  for (int id = 0; id < static_cast<int>(graph.nodes.size()); ++id) {
    if (graph.is_root[id]) need(id);
  }
  for (Edge result : graph.results) need(result.node);
  for (size_t next = 0; next < needed.size(); ++next) {  // NOLINT(modernize-loop-convert): the list grows.
    for (Edge input : graph.nodes[needed[next]].inputs) need(input.node);
  }
  return needed;
}

// Keeps what is needed, in the old order as far as the replacements allow, and effects strictly so.
absl::StatusOr<Graph> Reorder(Contracted graph, int arg_count) {
  std::vector<int> needed = NeededNodes(graph);
  std::sort(needed.begin(), needed.end(), [&](int a, int b) { return graph.places[a] < graph.places[b]; });
  std::vector<int> waiting(graph.nodes.size());
  std::vector<absl::InlinedVector<int, 4>> dependents(graph.nodes.size());
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> ready;
  int previous_effect = -1;
  for (int id : needed) {
    const auto depend = [&](int other) {
      dependents[other].push_back(id);
      ++waiting[id];
    };
    for (Edge input : graph.nodes[id].inputs) depend(input.node);
    if (!IsPure(graph.nodes[id].effect)) {
      if (previous_effect >= 0) depend(previous_effect);
      previous_effect = id;
    }
    if (waiting[id] == 0) ready.emplace(graph.places[id], id);
  }

  Graph ordered{.arg_count = arg_count, .results = std::move(graph.results)};
  std::vector<int> positions(graph.nodes.size());
  while (!ready.empty()) {
    const int id = ready.top().second;
    ready.pop();
    positions[id] = static_cast<int>(ordered.nodes.size());
    for (Edge& input : ordered.nodes.emplace_back(std::move(graph.nodes[id])).inputs)
      input.node = positions[input.node];
    for (int dependent : dependents[id]) {
      if (--waiting[dependent] == 0) ready.emplace(graph.places[dependent], dependent);
    }
  }
  if (ordered.nodes.size() != needed.size())
    return Internal("the replacements depend on each other in a circle");
  for (Edge& result : ordered.results) result.node = positions[result.node];
  return ordered;
}

// Appends all but the arguments, which are `args`, to `nodes`. Gives the results.
std::vector<Edge> Splice(Graph graph, const std::vector<Edge>& args, std::vector<Node>& nodes) {
  std::vector<std::vector<Edge>> moved(graph.nodes.size());
  const auto find = [&](std::vector<Edge> edges) {
    for (Edge& edge : edges) edge = moved[edge.node][edge.index];
    return edges;
  };
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    Node& node = graph.nodes[id];
    node.inputs = find(std::move(node.inputs));
    if (id < graph.arg_count) {
      moved[id] = {args[id]};
    } else if (node.op.traits().composite) {
      moved[id] = Splice(*node.bodies[0], node.inputs, nodes);
    } else {
      for (int index = 0; index < std::ssize(node.outputs); ++index)
        moved[id].push_back({static_cast<int>(nodes.size()), index});
      nodes.push_back(std::move(node));
    }
  }
  return find(std::move(graph.results));
}

}  // namespace

absl::StatusOr<Graph> Replace(Graph graph, std::vector<Replacement> replacements) {
  if (replacements.empty()) return graph;
  const int arg_count = graph.arg_count;
  return Reorder(Contract(std::move(graph), std::move(replacements)), arg_count);
}

Graph InlineComposites(Graph graph) {
  Graph flat{.nodes = {graph.nodes.begin(), graph.nodes.begin() + graph.arg_count},
             .arg_count = graph.arg_count};
  std::vector<Edge> args(graph.arg_count);
  for (int id = 0; id < graph.arg_count; ++id) args[id] = {id, 0};
  flat.results = Splice(std::move(graph), args, flat.nodes);
  return flat;
}

absl::Status RewriteBodies(Graph& graph,
                           FunctionRef<absl::StatusOr<Graph>(const Node&, const Graph&)> rewrite) {
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>& body : node.bodies) {
      ASSIGN_OR_RETURN(Graph rewritten, rewrite(node, *body));
      body = std::make_shared<const Graph>(std::move(rewritten));
    }
  }
  return absl::OkStatus();
}

bool AnyNode(const Graph& graph, FunctionRef<bool(const Node&)> test) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    return test(node) || std::any_of(node.bodies.begin(), node.bodies.end(),
                                     [&](const auto& body) { return AnyNode(*body, test); });
  });
}

}  // namespace runnel
