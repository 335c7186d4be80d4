// Choosing what the TPU takes, in as few clusters as the host's nodes allow.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/extend/graph.h"

namespace runnel::tpu {

struct Group {
  std::vector<int> nodes;
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;
  Graph graph;  // The nodes alone, from the inputs to the outputs.
  int replicas = 1;
  // It can be lowered only once its inputs' shapes are known, and the values of those that `deciding` marks.
  bool waits = false;
  std::vector<bool> deciding;
};

struct Partition {
  std::vector<Group> groups;
  std::vector<int> system_nodes;                  // Those that start and stop the system.
  std::vector<std::pair<int, std::string>> left;  // The host's nodes, each with the reason.
};

bool IsSystemOp(const Op& op);

// What the compiler's refusals call for.
struct Restrictions {
  std::map<int, std::string> refused;  // Nodes for the host, each with the reason.
  std::set<int> cuts;                  // No cluster has nodes from both before one of these, and from it on.
};

// Fails when part of a replicated computation could run only on the host.
absl::StatusOr<Partition> PartitionGraph(const Graph& graph, const Restrictions& limits, Context& context);

}  // namespace runnel::tpu
