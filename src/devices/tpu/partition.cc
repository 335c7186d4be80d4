// Each node gets the lowest level that its inputs allow. The host's nodes of a level run first, and then the
// device's, as one cluster for each number of replicas; so clusters never depend on each other in a circle.
#include "devices/tpu/partition.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "devices/tpu/eligibility.h"
#include "devices/tpu/rules.h"
#include "devices/tpu/variable_sides.h"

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

bool JoinsReplicas(const Node& node) {
  return node.op.traits().replicated ||
         std::any_of(node.bodies.begin(), node.bodies.end(), [](const auto& body) {
           return std::any_of(body->nodes.begin(), body->nodes.end(), JoinsReplicas);
         });
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Restrictions& limits, Context& context)
      : graph_(graph), cuts_(limits.cuts), verdicts_(JudgeNodes(graph, context)), plans_(graph.nodes.size()) {
    bool has_replicas = false;
    for (const Node& node : graph.nodes) {
      varies_.push_back(Varies(node));
      has_replicas |= JoinsReplicas(node);
      if (node.op == OpId::kReplicatedOutput)
        widest_ = std::max(widest_, static_cast<int>(node.outputs.size()));
    }
    for (const auto& [id, reason] : limits.refused) LeaveOnHost(id, reason);
    LeaveIdleVariablesOnHost(graph, has_replicas, verdicts_);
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
    Partition partition;
    ASSIGN_OR_RETURN(partition.groups, MakeGroups());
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
    const std::vector<int> deciding = DecidingInputs(graph_.nodes[id]);
    return std::count(deciding.begin(), deciding.end(), input) > 0;
  }
  // Whether the replicas' values may differ.
  bool Varies(const Node& node) const {
    if (const auto* sum = node.As<op::ReplicaSum>()) return sum->groups.dim(0) > 1;
    if (node.op == OpId::kReplicatedOutput) return false;
    return JoinsReplicas(node) ||
           (node.op != OpId::kShape && std::any_of(node.inputs.begin(), node.inputs.end(),
                                                   [&](Edge input) { return varies_[input.node]; }));
  }
  bool LeaveOnHost(int id, std::string_view reason) {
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
    // The host updates a shared variable once, with the first replica's value.
    if (node.op.traits().updates_variable && !on_device && ReplicasOf(node.inputs[0]) == 1) {
      if (!varies_[id]) return absl::OkStatus();
      return Unimplemented(
          "the replicas would give the variable that they share different values; sum those across "
          "all replicas first, or give each replica a variable of its own");
    }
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

  // The lowest level at which node `id` runs after a node of the plan `earlier`, which is on the device.
  int After(const NodePlan& earlier, int id) const {
    return earlier.level + (verdicts_[id].on_device() && plans_[id].replicas == earlier.replicas ? 0 : 1);
  }

  // A read that cannot tell what the device does to variables, such as a draw from a random stream.
  bool IgnoresVariables(const Node& node) const {
    const auto is_plain = [&](Edge input) { return kPlain.contains(graph_.type(input).dtype); };
    return node.op == OpId::kHost && node.effect == Effect::kReads &&
           std::all_of(node.inputs.begin(), node.inputs.end(), is_plain);
  }

  void AssignLevels() {
    int floor = 0;
    int highest = 0;
    int last_effect = 0;
    int host_checks = 0;
    std::optional<NodePlan> device_effect;
    std::map<int, int> device_checks;  // The last level, by the number of replicas.
    for (int id = 0; id < size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (verdicts_[id].kind == Kind::kGiven) continue;
      const bool on_device = verdicts_[id].on_device();
      const bool is_ordered = node.effect == Effect::kReads || node.effect == Effect::kWrites;
      if (cuts_.contains(id) || IsSystemOp(node.op)) floor = highest + 1;
      // A write waits for the checks before it. A cluster's own hold its writes back.
      if (node.effect == Effect::kWrites) {
        floor = std::max(floor, host_checks);
        for (const auto& [replicas, level] : device_checks)
          floor = std::max(floor, After({level, replicas}, id));
      }
      int& level = plans_[id].level;
      level = std::max({level, floor, node.effect == Effect::kNone ? 0 : last_effect});
      if (is_ordered && device_effect && !IgnoresVariables(node))
        level = std::max(level, After(*device_effect, id));
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        const int source = node.inputs[i].node;
        const bool passes_host = !on_device || graph_.nodes[source].op == OpId::kReplicatedOutput ||
                                 (Decides(id, i) && !verdicts_[source].follows_shapes);
        level =
            std::max(level, plans_[source].level + (verdicts_[source].on_device() && passes_host ? 1 : 0));
      }
      highest = std::max(highest, level);
      if (is_ordered) last_effect = level;
      if (is_ordered && on_device) device_effect = plans_[id];
      if (node.effect == Effect::kChecks) {
        int& latest = on_device ? device_checks[plans_[id].replicas] : host_checks;
        latest = std::max(latest, level);
      }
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
  absl::Status AddReplicatedSources(std::set<int>& members) const {
    for (std::vector<int> pending(members.begin(), members.end()); !pending.empty();) {
      const Node& node = graph_.nodes[pending.back()];
      pending.pop_back();
      for (const Edge input : node.inputs) {
        if (ReplicasOf(input) == 1 || !members.insert(input.node).second) continue;
        if (const Effect effect = graph_.nodes[input.node].effect;
            effect == Effect::kReads || effect == Effect::kWrites)
          return Unimplemented("the host runs between a read of the replicas' variables and its use");
        pending.push_back(input.node);
      }
    }
    return absl::OkStatus();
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

  absl::StatusOr<std::vector<Group>> MakeGroups() const {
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
      RETURN_IF_ERROR(AddReplicatedSources(draft.members));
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
  const std::set<int>& cuts_;
  std::vector<bool> varies_;
  std::vector<Eligibility> verdicts_;
  std::vector<NodePlan> plans_;
  int widest_ = 1;  // The most replicas of any computation.
};

}  // namespace

bool IsSystemOp(const Op& op) { return op == OpId::kConfigureSystem || op == OpId::kShutdownSystem; }

absl::StatusOr<Partition> PartitionGraph(const Graph& graph, const Restrictions& limits, Context& context) {
  return Partitioner(graph, limits, context).Run();
}

}  // namespace runnel::tpu
