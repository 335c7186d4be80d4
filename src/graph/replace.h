// Putting one node in the place of several, and the reverse, without building the graph again.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runnel/extend/function_ref.h"
#include "runnel/extend/graph.h"

namespace runnel {

// The rules of a device's Cluster hold for it: see runnel/extend/device.h.
struct Replacement {
  std::vector<int> nodes;
  std::vector<Edge> outputs;
  Node node;  // With its op, inputs, and kernel or bodies. The rest follows from `nodes`.
};

absl::StatusOr<Graph> Replace(Graph graph, std::vector<Replacement> replacements);

// Puts each composite's body in its place. Those within branches and loops stay.
Graph InlineComposites(Graph graph);

// The graph with `rewrite` applied to each body of its nodes.
absl::Status RewriteBodies(Graph& graph,
                           FunctionRef<absl::StatusOr<Graph>(const Node& owner, const Graph& body)> rewrite);

// Whether a node of the graph, or of a body within it, passes the test.
bool AnyNode(const Graph& graph, FunctionRef<bool(const Node&)> test);

}  // namespace runnel
