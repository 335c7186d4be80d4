// Gathering nodes into clusters that cannot depend on each other in a circle.
#pragma once

#include <span>
#include <vector>

#include "devices/cpu/claims.h"
#include "runnel/extend/function_ref.h"

namespace runnel::cpu {

struct GroupRules {
  FunctionRef<bool(const Node&)> takes;
  FunctionRef<bool(const Node& producer, const Node& consumer)> joins;
  int max_nodes;
};

// Connected groups of free nodes, each in the graph's order, found in linear time. A group stops growing at
// its first use from outside, so it can run in the place of its last node.
std::vector<std::vector<int>> FindGroups(const UseIndex& uses, const GroupRules& rules);

// For hash tables.
inline int64_t KeyOf(Edge edge) { return (int64_t{edge.node} << 32) | edge.index; }

}  // namespace runnel::cpu
