#include "runtime/partition.h"

#include <algorithm>
#include <queue>

#include "absl/container/inlined_vector.h"
#include "core/hash_map.h"
#include "core/status.h"
#include "graph/types.h"

namespace runnel {
namespace {

// A graph with a node added for each cluster, and every use redirected to the node that now supplies it.
struct Contracted {
  std::vector<Node> nodes;
  std::vector<int> ranks;  // Where each node would like to be in the order.
  std::vector<bool> is_root;
  std::vector<Edge> results;
};

absl::Status Validate(const Graph& graph, const Cluster& cluster) {
  const auto is_node = [&](int id) { return id >= 0 && id < static_cast<int>(graph.nodes.size()); };
  const auto is_edge = [&](Edge edge) {
    return is_node(edge.node) && edge.index >= 0 &&
           edge.index < static_cast<int>(graph.nodes[edge.node].outputs.size());
  };
  if (cluster.kernel != nullptr && !cluster.nodes.empty() &&
      std::all_of(cluster.nodes.begin(), cluster.nodes.end(), is_node) &&
      std::all_of(cluster.inputs.begin(), cluster.inputs.end(), is_edge) &&
      std::all_of(cluster.outputs.begin(), cluster.outputs.end(), is_edge)) {
    return absl::OkStatus();
  }
  return Internal("the cluster \"", cluster.label, "\" is malformed");
}

absl::StatusOr<Contracted> Contract(Graph graph, const std::vector<Cluster>& clusters,
                                    std::string_view device) {
  Contracted out;
  for (const Node& node : graph.nodes) {
    out.ranks.push_back(static_cast<int>(out.ranks.size()));
    out.is_root.push_back(node.op == "Arg" || MustRun(node.effect));
  }
  HashMap<std::pair<int, int>, Edge> suppliers;
  std::vector<Node> added;
  for (const Cluster& cluster : clusters) {
    RETURN_IF_ERROR(Validate(graph, cluster));
    Node& node = added.emplace_back(Node{.op = "Cluster",
                                         .attrs = {{"device", device},
                                                   {"label", cluster.label},
                                                   {"flops", static_cast<float>(cluster.flops)},
                                                   {"serial", cluster.serial}},
                                         .inputs = cluster.inputs,
                                         .origin = graph.nodes[cluster.nodes.front()].origin,
                                         .kernel = cluster.kernel});
    int last = 0;
    int last_effect = -1;
    for (int member : cluster.nodes) {
      const Effect effect = graph.nodes[member].effect;
      node.effect = Combine(node.effect, effect);
      last = std::max(last, member);
      if (!IsPure(effect)) last_effect = std::max(last_effect, member);
      if (member >= graph.arg_count) out.is_root[member] = false;
    }
    for (Edge output : cluster.outputs) {
      const Edge supplied{static_cast<int>(out.ranks.size()), static_cast<int>(node.outputs.size())};
      suppliers.try_emplace({output.node, output.index}, supplied);
      node.outputs.push_back(graph.type(output));
    }
    out.ranks.push_back(last_effect >= 0 ? last_effect : last);
    out.is_root.push_back(MustRun(node.effect));
  }
  out.nodes = std::move(graph.nodes);
  std::move(added.begin(), added.end(), std::back_inserter(out.nodes));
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

// Keeps what is needed, in the old order as far as the clusters allow, and effects strictly so.
absl::StatusOr<Graph> Reorder(Contracted graph, int arg_count) {
  std::vector<int> needed = NeededNodes(graph);
  std::sort(needed.begin(), needed.end(), [&](int a, int b) { return graph.ranks[a] < graph.ranks[b]; });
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
    if (waiting[id] == 0) ready.emplace(graph.ranks[id], id);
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
      if (--waiting[dependent] == 0) ready.emplace(graph.ranks[dependent], dependent);
    }
  }
  if (ordered.nodes.size() != needed.size()) return Internal("its clusters depend on each other in a circle");
  for (Edge& result : ordered.results) result.node = positions[result.node];
  return ordered;
}

absl::Status Offer(Graph& graph, Device& device, Context& context) {
  ASSIGN_OR_RETURN(const std::vector<Cluster> clusters, device.Claim(graph, context));
  if (clusters.empty()) return absl::OkStatus();
  const int arg_count = graph.arg_count;
  ASSIGN_OR_RETURN(Contracted contracted, Contract(std::move(graph), clusters, device.name()));
  ASSIGN_OR_RETURN(graph, Reorder(std::move(contracted), arg_count));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> Partition(const Graph& graph,
                                                       std::span<const std::unique_ptr<Device>> devices,
                                                       Context& context) {
  auto placed = std::make_shared<Graph>(graph);
  for (const auto& device : devices) {
    RETURN_IF_ERROR(Within(Cat("device ", device->name()), Offer(*placed, *device, context)));
  }
  for (Node& node : placed->nodes) {
    for (auto& body : node.bodies) {
      ASSIGN_OR_RETURN(body, Partition(*body, devices, context));
    }
  }
  return placed;
}

}  // namespace runnel
