// Choosing what the TPU takes, in as few clusters as the host's nodes allow.
#pragma once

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

// The device cannot be interrupted, so with a deadline it takes only loops that plainly end. Fails when part
// of a replicated computation could run only on the host.
absl::StatusOr<Partition> PartitionGraph(const Graph& graph, bool has_deadline);

}  // namespace runnel::tpu
