#include "devices/cpu/vector/groups.h"

#include <algorithm>

namespace runnel::cpu {
namespace {

// A disjoint-set forest in which the root of a group is its last node.
struct Member {
  int parent = -1;  // Negative for a node in no group.
  int size = 1;
  bool open = true;
};

int RootOf(std::vector<Member>& members, int id) {
  while (members[id].parent != id) id = members[id].parent = members[members[id].parent].parent;
  return id;
}

}  // namespace

std::vector<std::vector<int>> FindGroups(const UseIndex& uses, const GroupRules& rules) {
  const int count = static_cast<int>(uses.graph().nodes.size());
  std::vector<Member> members(count);
  for (int id = 0; id < count; ++id) {
    const Node& node = uses.node(id);
    const bool taken = !uses.is_taken(id) && node.effect == Effect::kNone && rules.takes(node);
    if (taken) members[id].parent = id;
    for (Edge input : node.inputs) {
      if (members[input.node].parent < 0) continue;
      const int root = RootOf(members, input.node);
      if (root == id) continue;
      Member& group = members[root];
      group.open = group.open && taken && group.size + members[id].size <= rules.max_nodes &&
                   rules.joins(uses.node(input.node), node);
      if (!group.open) continue;
      group.parent = id;
      members[id].size += group.size;
    }
  }

  std::vector<std::vector<int>> groups(count);
  for (int id = 0; id < count; ++id) {
    if (members[id].parent >= 0) groups[RootOf(members, id)].push_back(id);
  }
  std::erase_if(groups, [](const std::vector<int>& group) { return group.empty(); });
  return groups;
}

}  // namespace runnel::cpu
