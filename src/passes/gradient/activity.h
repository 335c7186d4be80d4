// Which values of a graph carry a derivative.
#pragma once

#include <vector>

#include "runnel/extend/graph.h"

namespace runnel {

using Mask = std::vector<bool>;

// A value is active if it depends on a source and an output depends on it, both through differentiable
// dtypes. In a loop, a carried value that is active at any point is active as both input and output.
class Activity {
 public:
  // `outputs` has an entry for each of the graph's results.
  Activity(const Graph& graph, const std::vector<Edge>& sources, const Mask& outputs);

  bool is_active(Edge edge) const { return varied_[edge.node][edge.index] && useful_[edge.node][edge.index]; }

  // For a node with bodies: which of their arguments, and which of their results, are active.
  struct Interface {
    Mask arguments;
    Mask results;
  };
  Interface InterfaceOf(int node) const;

 private:
  const Graph& graph_;
  std::vector<Mask> varied_;
  std::vector<Mask> useful_;
};

bool CarriesDerivative(DType dtype);

}  // namespace runnel
