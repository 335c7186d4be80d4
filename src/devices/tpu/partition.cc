// Each node gets the lowest level that its inputs allow. The host's nodes of a level run first, and then the
// device's, as one cluster for each number of replicas; so clusters never depend on each other in a circle.
#include "devices/tpu/partition.h"

#include <algorithm>
#include <map>
#include <set>

#include "devices/tpu/eligibility.h"
#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

using Kind = Eligibility::Kind;
using EdgeKey = std::pair<int, int>;

// The numbers of replicas that a node asks for by itself: exactly, and at least.
struct Demand {
  int exact = 0;
  int least = 0;
  bool conflicts = false;

  void Require(int count) {
    conflicts |= exact != 0 && exact != count;
    exact = count;
  }
  void Add(const Node& node) {
    const Tensor* members = MembersOf(node);
    if (node.op == OpId::kReplicatedInput) {
      Require(static_cast<int>(node.inputs.size()));
    } else if (node.op == OpId::kReplicaPermute) {
      for (const int64_t member : members->values<int64_t>())
        least = std::max(least, static_cast<int>(member) + 1);
    } else if (members != nullptr) {
      Require(static_cast<int>(members->size()));
    }
    for (const auto& body : node.bodies) {
      // A body that holds a whole replicated computation is offered by itself.
      const auto is_output = [](const Node& inner) { return inner.op == OpId::kReplicatedOutput; };
      if (std::any_of(body->nodes.begin(), body->nodes.end(), is_output)) continue;
      for (const Node& inner : body->nodes) Add(inner);
    }
  }
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, bool has_deadline)
      : graph_(graph), verdicts_(JudgeNodes(graph, has_deadline)), plans_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      if (node.op == OpId::kReplicatedOutput)
        widest_ = std::max(widest_, static_cast<int>(node.outputs.size()));
    }
  }

  absl::StatusOr<Partition> Run() {
    // A list cannot leave its cluster. At first its makers move up to its users; if they keep running away,
    // something on the host stands between them.
    constexpr int kPatience = 8;
    for (int round = 0;; ++round) {
      KeepListsOnOneSide();
      RETURN_IF_ERROR(CountReplicas());
      AssignLevels();
      if (JoinLists(round < kPatience)) break;
    }
    Partition partition{.groups = MakeGroups()};
    for (int id = 0; id < size(); ++id) {
      if (IsSystemOp(graph_.nodes[id].op)) {
        partition.system_nodes.push_back(id);
      } else if (verdicts_[id].kind == Kind::kHost) {
        partition.left.emplace_back(id, verdicts_[id].reason);
      }
    }
    return partition;
  }

 private:
  struct NodePlan {
    int level = 0;
    int replicas = 1;
    bool operator==(const NodePlan&) const = default;
  };

  int size() const { return static_cast<int>(graph_.nodes.size()); }
  bool IsList(Edge edge) const { return graph_.type(edge).dtype == DType::kVariant; }
  // Of the value; a ReplicatedOutput gives plain ones.
  int ReplicasOf(Edge edge) const {
    return graph_.nodes[edge.node].op == OpId::kReplicatedOutput ? 1 : plans_[edge.node].replicas;
  }
  bool Decides(int id, int input) const {
    if (verdicts_[id].kind != Kind::kNeedsValues) return false;
    const std::vector<int>& deciding = AllRules().Find(graph_.nodes[id].op.id())->deciding;
    return std::count(deciding.begin(), deciding.end(), input) > 0;
  }
  bool LeaveOnHost(int id, const char* reason) {
    if (!verdicts_[id].on_device()) return false;
    verdicts_[id].kind = Kind::kHost;
    verdicts_[id].reason = reason;
    return true;
  }

  void KeepListsOnOneSide() {
    constexpr const char* kReason = "its list is also used on the host";
    for (const Edge result : graph_.results) {
      if (IsList(result)) LeaveOnHost(result.node, kReason);
    }
    const auto settle = [&](int id) {
      bool moved = false;
      for (const Edge input : graph_.nodes[id].inputs) {
        if (!IsList(input) || verdicts_[id].on_device() == verdicts_[input.node].on_device()) continue;
        moved |= LeaveOnHost(verdicts_[id].on_device() ? id : input.node, kReason);
      }
      return moved;
    };
    for (bool moved = true; moved;) {
      moved = false;
      for (int id = 0; id < size(); ++id) moved |= settle(id);
      for (int id = size() - 1; id >= 0; --id) moved |= settle(id);
    }
  }

  absl::Status CountReplicas() {
    for (int id = 0; id < size(); ++id) {
      const Node& node = graph_.nodes[id];
      const absl::Status status = CountReplicas(id, node);
      if (!status.ok())
        return node.origin ? Within(Cat(node.origin->name, " (", node.origin->op, ")"), status) : status;
    }
    return absl::OkStatus();
  }

  absl::Status CountReplicas(int id, const Node& node) {
    const bool on_device = verdicts_[id].on_device();
    // As in TensorFlow, a variable that the replicas share takes the first one's value.
    if (node.op.traits().updates_variable) return absl::OkStatus();
    Demand demand;
    demand.Add(node);
    if (plans_[id].replicas > 1) demand.Require(plans_[id].replicas);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Edge input = node.inputs[i];
      const bool is_uniform = verdicts_[input.node].follows_shapes;
      if (ReplicasOf(input) == 1 || (is_uniform && !on_device)) continue;
      if (node.op == OpId::kReplicatedInput) return Invalid("replicated computations cannot nest");
      if (Decides(id, i) && !is_uniform)
        return Unimplemented("a shape cannot depend on a replica's own values");
      demand.Require(ReplicasOf(input));
    }
    if (node.op == OpId::kReplicatedOutput && demand.exact == 0) {
      LeaveOnHost(id, "every replica has the same value");
      return absl::OkStatus();
    }
    if (node.op == OpId::kReplicatedOutput) demand.Require(static_cast<int>(node.outputs.size()));
    if (demand.exact == 0) demand.exact = demand.least > 0 ? std::max(demand.least, widest_) : 1;
    if (demand.conflicts || demand.least > demand.exact)
      return Invalid("its inputs and attributes are for different numbers of replicas");
    if (demand.exact > 1 && !on_device)
      return Unimplemented("each replica must run this on its own device, but ", verdicts_[id].reason);
    plans_[id].replicas = demand.exact;
    return absl::OkStatus();
  }

  void AssignLevels() {
    int floor = 0;
    int highest = 0;
    int last_effect = 0;
    int after_checks = 0;
    for (int id = 0; id < size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (verdicts_[id].kind == Kind::kGiven) continue;
      const bool on_device = verdicts_[id].on_device();
      // A write waits for the checks before it, and the system's life for everything.
      if (node.effect == Effect::kWrites)
        floor = std::max(floor, IsSystemOp(node.op) ? highest + 1 : after_checks);
      int& level = plans_[id].level;
      level = std::max({level, floor, node.effect == Effect::kNone ? 0 : last_effect});
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        const int source = node.inputs[i].node;
        const bool passes_host = !on_device || graph_.nodes[source].op == OpId::kReplicatedOutput ||
                                 (Decides(id, i) && !verdicts_[source].follows_shapes);
        level =
            std::max(level, plans_[source].level + (verdicts_[source].on_device() && passes_host ? 1 : 0));
      }
      highest = std::max(highest, level);
      if (node.effect == Effect::kReads || node.effect == Effect::kWrites) last_effect = level;
      if (on_device && node.effect == Effect::kChecks) after_checks = std::max(after_checks, level + 1);
    }
  }

  // Whether each list already stays within one cluster.
  bool JoinLists(bool may_move) {
    bool joined = true;
    for (int id = size() - 1; id >= 0; --id) {
      for (const Edge input : graph_.nodes[id].inputs) {
        if (!IsList(input) || !verdicts_[id].on_device() || plans_[input.node] == plans_[id]) continue;
        joined = false;
        NodePlan& maker = plans_[input.node];
        maker = {std::max(maker.level, plans_[id].level), std::max(maker.replicas, plans_[id].replicas)};
        if (!may_move) LeaveOnHost(id, "the host runs between two uses of its list");
      }
    }
    return joined;
  }

  // A value that differs between replicas cannot pass through the host, so a later cluster computes it again.
  void AddReplicatedSources(std::set<int>& members) const {
    for (std::vector<int> pending(members.begin(), members.end()); !pending.empty();) {
      const Node& node = graph_.nodes[pending.back()];
      pending.pop_back();
      for (const Edge input : node.inputs) {
        if (ReplicasOf(input) > 1 && members.insert(input.node).second) pending.push_back(input.node);
      }
    }
  }

  // Everything but the outputs. `places` gets the position in the group's graph of each member.
  Group MakeGroup(const std::set<int>& members, std::map<int, int>& places) const {
    Group group{.nodes = {members.begin(), members.end()}};
    std::map<EdgeKey, int> arguments;
    for (const int id : members) {
      group.waits |= verdicts_[id].kind != Kind::kReady;
      for (int i = 0; i < std::ssize(graph_.nodes[id].inputs); ++i) {
        const Edge input = graph_.nodes[id].inputs[i];
        if (members.contains(input.node) || graph_.constant(input) != nullptr) continue;
        const auto [argument, is_new] = arguments.try_emplace({input.node, input.index}, group.inputs.size());
        if (is_new) {
          group.inputs.push_back(input);
          group.deciding.push_back(verdicts_[input.node].follows_shapes);
          group.graph.nodes.push_back({.op = OpId::kArg, .outputs = {graph_.type(input)}});
        }
        if (Decides(id, i)) group.deciding[argument->second] = true;
      }
    }
    std::vector<Node>& nodes = group.graph.nodes;
    group.graph.arg_count = static_cast<int>(nodes.size());
    for (const int id : members) {
      Node node = graph_.nodes[id];
      for (Edge& input : node.inputs) {
        if (const auto argument = arguments.find({input.node, input.index}); argument != arguments.end()) {
          input = {argument->second, 0};
          continue;
        }
        const auto [place, is_new_constant] = places.try_emplace(input.node, nodes.size());
        if (is_new_constant) nodes.push_back(graph_.nodes[input.node]);
        input.node = place->second;
      }
      places[id] = static_cast<int>(nodes.size());
      nodes.push_back(std::move(node));
    }
    return group;
  }

  std::vector<Group> MakeGroups() const {
    struct Draft {
      std::set<int> members;
      std::map<int, int> places;
      Group group;
    };
    std::map<std::pair<int, int>, Draft> drafts;
    const auto home = [&](int id) -> Draft& { return drafts[{plans_[id].level, plans_[id].replicas}]; };
    std::vector<Edge> wanted = graph_.results;
    for (int id = 0; id < size(); ++id) {
      const std::vector<Edge>& inputs = graph_.nodes[id].inputs;
      if (verdicts_[id].on_device()) {
        home(id).members.insert(id);
      } else {
        wanted.insert(wanted.end(), inputs.begin(), inputs.end());
      }
    }
    for (auto& [plan, draft] : drafts) {
      AddReplicatedSources(draft.members);
      draft.group = MakeGroup(draft.members, draft.places);
      draft.group.replicas = plan.second;
      wanted.insert(wanted.end(), draft.group.inputs.begin(), draft.group.inputs.end());
    }
    std::set<EdgeKey> supplied;
    for (const Edge edge : wanted) {
      if (!verdicts_[edge.node].on_device() || !supplied.emplace(edge.node, edge.index).second) continue;
      Draft& draft = home(edge.node);
      draft.group.outputs.push_back(edge);
      draft.group.graph.results.push_back({draft.places[edge.node], edge.index});
    }
    std::vector<Group> groups;
    const auto has_effect = [](const Node& node) { return node.effect != Effect::kNone; };
    for (auto& entry : drafts) {
      Group& group = entry.second.group;
      if (!group.outputs.empty() ||
          std::any_of(group.graph.nodes.begin(), group.graph.nodes.end(), has_effect))
        groups.push_back(std::move(group));
    }
    return groups;
  }

  const Graph& graph_;
  std::vector<Eligibility> verdicts_;
  std::vector<NodePlan> plans_;
  int widest_ = 1;  // The most replicas of any computation.
};

}  // namespace

bool IsSystemOp(const Op& op) { return op == OpId::kConfigureSystem || op == OpId::kShutdownSystem; }

absl::StatusOr<Partition> PartitionGraph(const Graph& graph, bool has_deadline) {
  return Partitioner(graph, has_deadline).Run();
}

}  // namespace runnel::tpu
