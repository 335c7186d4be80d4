// The pattern matchers of the CPU device, and the record that they share.
#pragma once

#include <memory>
#include <vector>

#include "runnel/extend/device.h"

namespace runnel::cpu {

// Who uses each value of a graph, and which nodes earlier matchers have taken.
class Claims {
 public:
  static constexpr int kResult = -1;  // As a user: the value is one of the graph's results.

  Claims(const Graph& graph, Context& context);

  const Graph& graph() const { return graph_; }
  Context& context() const { return context_; }
  const Node& node(int id) const { return graph_.nodes[id]; }

  // With an entry for each use, in the graph's order.
  const std::vector<int>& users(Edge edge) const { return users_[edge.node][edge.index]; }
  bool is_taken(int node) const { return taken_[node]; }

  // Marks the cluster's nodes as taken.
  void Add(Cluster cluster);
  std::vector<Cluster> Release() { return std::move(clusters_); }

 private:
  const Graph& graph_;
  Context& context_;
  std::vector<std::vector<std::vector<int>>> users_;
  std::vector<bool> taken_;
  std::vector<Cluster> clusters_;
};

}  // namespace runnel::cpu
