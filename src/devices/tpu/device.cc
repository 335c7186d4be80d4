#include "devices/tpu/device.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "devices/tpu/kernels.h"
#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

std::string NameOf(const Node& node) {
  return node.origin && !node.origin->name.empty() ? node.origin->name : std::string(node.op.name());
}

// Which inputs are worth keeping on the device.
std::vector<bool> Steady(const Graph& graph, const Cluster& cluster) {
  std::vector<bool> steady;
  for (const Edge input : cluster.inputs)
    steady.push_back(graph.nodes[input.node].op == OpId::kReadVariable || graph.constant(input) != nullptr);
  return steady;
}

// Whether the compiler's error is about the program, rather than about the device.
bool IsRefusal(const absl::Status& error) {
  return absl::IsUnimplemented(error) || absl::IsInvalidArgument(error) || absl::IsResourceExhausted(error) ||
         absl::IsInternal(error) || absl::IsUnknown(error) || absl::IsNotFound(error);
}

// Its first line, with nothing that a terminal would obey.
std::string Brief(std::string_view text) {
  constexpr size_t kLongest = 300;
  std::string line(text.substr(0, std::min(text.find('\n'), kLongest)));
  std::replace_if(
      line.begin(), line.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return line;
}

class PjrtDevice final : public ReportingDevice {
 public:
  // Without a system it can only be listed.
  PjrtDevice(std::string_view name, std::shared_ptr<System> system, std::string library,
             const SessionOptions& options)
      : name_(name),
        system_(std::move(system)),
        library_(std::move(library)),
        precision_(options.precision == Precision::kBFloat16 ? "DEFAULT" : "HIGHEST"),
        verifies_(options.verify) {}

  std::string_view name() const override { return name_; }
  std::string Description() const override {
    return system_ ? system_->Description()
                   : Cat("through the PJRT library ", library_, ", loaded when this device is chosen");
  }
  bool Supports(OpId op) const override {
    return (op != OpId::kHost && AllRules().Find(op) != nullptr) || IsSystemOp(op);
  }

  absl::StatusOr<std::vector<Cluster>> Claim(const Graph& graph, Context& context) override {
    if (IsPlanningForHost()) return std::vector<Cluster>();
    Search search;
    // An attempt lives through the next, which so finds its executables.
    for (Attempt attempt;;) {
      ASSIGN_OR_RETURN(attempt, TryClaim(graph, search, context));
      if (!attempt.was_refused) {
        for (Placement& placement : attempt.placements) Record(std::move(placement));
        return std::move(attempt.clusters);
      }
      // Once a node is blamed, the rest may go together again.
      if (attempt.blames_node && !std::exchange(search.has_rejoined, true)) search.limits.cuts.clear();
    }
  }

  void Stage(std::span<const Tensor> feeds) override { system_->Stage(feeds); }

  std::vector<Placement> Placements() const override {
    const std::lock_guard lock(mutex_);
    return placements_;
  }

 private:
  // For the clusters that the compiler takes.
  struct Search {
    Restrictions limits;
    int refusals = 0;
    std::string first_refusal;
    bool has_rejoined = false;
  };
  struct Attempt {
    std::vector<Cluster> clusters;
    std::vector<Placement> placements;
    bool was_refused = false;
    bool blames_node = false;
  };

  absl::StatusOr<Attempt> TryClaim(const Graph& graph, Search& search, Context& context) {
    ASSIGN_OR_RETURN(Partition partition, PartitionGraph(graph, search.limits, context));
    Attempt attempt;
    for (Group& group : partition.groups) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const std::vector<int> nodes = group.nodes;
      const bool may_retreat = system_->has_chips() && group.replicas == 1 && !verifies_;
      Placement& placement =
          attempt.placements.emplace_back(Placement{NameOf(graph.nodes[nodes.front()]), true});
      absl::StatusOr<Cluster> cluster = MakeCluster(graph, std::move(group), placement, context);
      if (cluster.ok()) {
        if (search.limits.cuts.contains(nodes.front()))
          placement.detail += Cat("; split off, as ", search.first_refusal);
        attempt.clusters.push_back(*std::move(cluster));
      } else if (may_retreat && IsRefusal(cluster.status())) {
        attempt.was_refused = true;
        attempt.blames_node |= Retreat(nodes, cluster.status(), search);
      } else {
        return Within(Cat("the cluster at ", placement.node), cluster.status());
      }
    }
    for (const int id : partition.system_nodes) {
      const Node& node = graph.nodes[id];
      attempt.clusters.push_back({.nodes = {id},
                                  .outputs = std::vector<Edge>(node.outputs.size(), {id, 0}),
                                  .kernel = MakeSystemKernel(system_, node.op),
                                  .label = std::string(node.op.name())});
    }
    for (auto& [id, reason] : partition.left)
      attempt.placements.push_back({.node = NameOf(graph.nodes[id]), .detail = std::move(reason)});
    return attempt;
  }

  // Halves a refused cluster or, where that leads nowhere, leaves it to the host and gives true.
  bool Retreat(const std::vector<int>& nodes, const absl::Status& error, Search& search) {
    constexpr int kMostRefusals = 64;
    const std::string reason = Cat("the compiler refused it: ", Brief(ToStd(error.message())));
    if (search.refusals++ == 0) search.first_refusal = reason;
    if (!has_warned_.exchange(true)) {
      const std::string line =
          Cat("runnel: part of the model is split up or runs on the CPU rather than the ", name_, ", as ",
              reason, "\n");
      std::fputs(line.c_str(), stderr);
    }
    if (nodes.size() > 1 && search.refusals <= kMostRefusals &&
        search.limits.cuts.insert(nodes[nodes.size() / 2]).second)
      return false;
    for (const int id : nodes) search.limits.refused.emplace(id, reason);
    return true;
  }

  absl::StatusOr<Cluster> MakeCluster(const Graph& graph, Group group, Placement& placement,
                                      Context& context) {
    Cluster cluster{group.nodes, group.inputs, group.outputs};
    cluster.label = Cat(group.nodes.size(), group.nodes.size() == 1 ? " op" : " ops");
    if (group.replicas > 1) cluster.label += Cat(" on ", group.replicas, " replicas");
    if (group.waits) cluster.label += ", compiled when its shapes are known";
    placement.detail = cluster.label;
    if (group.waits) {
      cluster.kernel = MakeWaitingKernel(std::move(group));
      return cluster;
    }
    Module module;
    try {
      module = LowerGraph(group.graph, group.replicas, precision_, context);
    } catch (const StatusError& refusal) {
      return refusal.status();
    }
    placement.code = module.text;
    if (!system_->has_chips()) {
      ASSIGN_OR_RETURN(const System::Compiled compiled, system_->CompileAhead(module));
      placement.memory_bytes = compiled.memory_bytes;
      placement.file = compiled.file;
    }
    ASSIGN_OR_RETURN(cluster.kernel, MakeProgramKernel(system_, std::move(module), std::move(group.graph),
                                                       Steady(graph, cluster)));
    return cluster;
  }

  void Record(Placement placement) {
    // A server goes on planning, and nobody reads this.
    constexpr size_t kMostBytes = 32 << 20;
    const std::lock_guard lock(mutex_);
    recorded_bytes_ += sizeof(placement) + placement.node.size() + placement.code.size();
    if (recorded_bytes_ <= kMostBytes) placements_.push_back(std::move(placement));
  }

  const std::string name_;
  const std::shared_ptr<System> system_;
  const std::string library_;
  const std::string precision_;
  const bool verifies_;  // A refusal may be Runnel's fault, so it is then an error.
  std::atomic<bool> has_warned_ = false;
  mutable std::mutex mutex_;
  std::vector<Placement> placements_;
  size_t recorded_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeDevice(std::string_view name, const SessionOptions& options) {
  ASSIGN_OR_RETURN(const Target target, TargetOf(name, options));
  std::shared_ptr<System> system;
  if (options.device.substr(0, options.device.find(':')) == name) {
    ASSIGN_OR_RETURN(system, System::Open(target));
  }
  return std::make_unique<PjrtDevice>(name, std::move(system), target.library, options);
}

}  // namespace runnel::tpu
