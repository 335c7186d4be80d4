#include "executor/schedule.h"

#include <algorithm>
#include <optional>

#include "graph/op_kernel.h"
#include "graph/types.h"

namespace runnel {
namespace {

constexpr float kFlopsWorthAThread = 2e5;
constexpr size_t kWidestFork = 16;
// Looking ahead is bounded, so that scheduling is linear and few values come to life early.
constexpr size_t kMostCandidates = 32;
constexpr size_t kMostHoisted = 256;

bool IsWorthAThread(const Node& node) {
  if (!IsPure(node.effect)) return false;
  if (const auto* cluster = node.As<op::Cluster>())
    return cluster->serial && cluster->flops >= kFlopsWorthAThread;
  if (node.op == OpId::kWhile) return true;
  for (const auto& body : node.bodies) {
    if (std::any_of(body->nodes.begin(), body->nodes.end(), IsWorthAThread)) return true;
  }
  return node.op.traits().slow;
}

// The nodes that must run before `node` can, in order; or nothing unless they are few, cheap and pure.
std::optional<std::vector<int>> CheapAncestors(const Graph& graph, int node, const std::vector<bool>& done,
                                               const std::vector<bool>& expensive) {
  std::vector<int> found = {node};
  for (size_t next = 0; next < found.size(); ++next) {
    for (Edge input : graph.nodes[found[next]].inputs) {
      if (done[input.node] || std::find(found.begin(), found.end(), input.node) != found.end()) continue;
      if (expensive[input.node] || !IsPure(graph.nodes[input.node].effect) || found.size() > kMostHoisted)
        return std::nullopt;
      found.push_back(input.node);
    }
  }
  std::sort(found.begin(), found.end());
  found.pop_back();
  return found;
}

}  // namespace

std::vector<Scheduled> Schedule(const Graph& graph, bool parallel) {
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<bool> done(count);
  std::vector<bool> expensive(count);
  std::vector<int> candidates;
  for (int id = 0; id < count; ++id) {
    done[id] = graph.nodes[id].op == OpId::kArg || graph.nodes[id].op == OpId::kConst;
    expensive[id] = parallel && IsWorthAThread(graph.nodes[id]);
    if (expensive[id]) candidates.push_back(id);
  }

  std::vector<Scheduled> order;
  const auto add = [&](int id, int side_by_side) {
    order.push_back({id, side_by_side});
    done[id] = true;
  };
  for (int id = 0; id < count; ++id) {
    if (done[id]) continue;
    std::vector<int> fork = {id};
    auto other =
        expensive[id] ? std::upper_bound(candidates.begin(), candidates.end(), id) : candidates.end();
    for (size_t tried = 0; other != candidates.end() && tried < kMostCandidates && fork.size() < kWidestFork;
         ++other, ++tried) {
      const std::optional<std::vector<int>> ancestors =
          done[*other] ? std::nullopt : CheapAncestors(graph, *other, done, expensive);
      if (!ancestors) continue;
      for (int ancestor : *ancestors) add(ancestor, 1);
      fork.push_back(*other);
    }
    for (int member : fork) add(member, member == id ? static_cast<int>(fork.size()) : 1);
  }
  return order;
}

}  // namespace runnel
