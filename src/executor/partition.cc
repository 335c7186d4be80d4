#include "executor/partition.h"

#include <algorithm>

#include "core/status.h"
#include "graph/replace.h"

namespace runnel {
namespace {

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

absl::StatusOr<Graph> Offer(Graph graph, Device& device, Context& context) {
  ASSIGN_OR_RETURN(std::vector<Cluster> clusters, device.Claim(graph, context));
  std::vector<Replacement> replacements;
  for (Cluster& cluster : clusters) {
    RETURN_IF_ERROR(Validate(graph, cluster));
    op::Cluster facts{std::string(device.name()), std::move(cluster.label), cluster.flops, cluster.serial};
    for (const int id : cluster.nodes) {
      if (graph.nodes[id].op.traits().composite) facts.composites.push_back(graph.nodes[id].op);
    }
    replacements.push_back(
        {std::move(cluster.nodes),
         std::move(cluster.outputs),
         {.op = std::move(facts), .inputs = std::move(cluster.inputs), .kernel = std::move(cluster.kernel)}});
  }
  return Replace(std::move(graph), std::move(replacements));
}

absl::StatusOr<Graph> OfferAll(const Graph& graph, Device& device, Context& context) {
  ASSIGN_OR_RETURN(Graph placed, Offer(graph, device, context));
  const auto is_composite = [](const Node& node) { return node.op.traits().composite; };
  if (std::any_of(placed.nodes.begin(), placed.nodes.end(), is_composite)) {
    ASSIGN_OR_RETURN(placed, Offer(InlineComposites(std::move(placed)), device, context));
  }
  RETURN_IF_ERROR(RewriteBodies(
      placed, [&](const Node& /*owner*/, const Graph& body) { return OfferAll(body, device, context); }));
  return placed;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Graph>> Partition(const Graph& graph, Device& device, Context& context) {
  absl::StatusOr<Graph> placed = OfferAll(graph, device, context);
  if (!placed.ok()) return Within(Cat("device ", device.name()), placed.status());
  return std::make_shared<const Graph>(*std::move(placed));
}

}  // namespace runnel
