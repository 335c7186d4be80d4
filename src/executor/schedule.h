#pragma once

#include <vector>

#include "runnel/extend/graph.h"

namespace runnel {

struct Scheduled {
  int node = 0;
  int side_by_side = 1;  // This many entries, from this one on, are independent and worth a thread each.
};

// The order in which to run a placed graph's nodes, Arg and Const aside. It is the graph's own, except that
// with `parallel`, expensive nodes that do not spread over threads by themselves are brought together.
std::vector<Scheduled> Schedule(const Graph& graph, bool parallel);

}  // namespace runnel
