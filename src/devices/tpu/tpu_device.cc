// The device "tpu"; and "tpu:TOPOLOGY", which compiles each cluster for chips that are not there, and
// computes it on the host.
#include <algorithm>

#include "devices/tpu/kernels.h"
#include "devices/tpu/rules.h"
#include "runnel/extend/plugin.h"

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

class TpuDevice final : public ReportingDevice {
 public:
  // Without a system it can only be listed.
  TpuDevice(std::shared_ptr<System> system, std::string library, std::string precision)
      : system_(std::move(system)), library_(std::move(library)), precision_(std::move(precision)) {}

  std::string_view name() const override { return "tpu"; }
  std::string Description() const override {
    return system_ ? system_->Description()
                   : Cat("through the PJRT library ", library_, ", loaded when this device is chosen");
  }
  bool Supports(OpId op) const override { return AllRules().Find(op) != nullptr || IsSystemOp(op); }

  absl::StatusOr<std::vector<Cluster>> Claim(const Graph& graph, Context& context) override {
    std::vector<Cluster> clusters;
    if (IsPlanningForHost()) return clusters;
    ASSIGN_OR_RETURN(Partition partition, PartitionGraph(graph, context.run_options().deadline.has_value()));
    for (Group& group : partition.groups) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      ASSIGN_OR_RETURN(clusters.emplace_back(), MakeCluster(graph, std::move(group)));
    }
    for (const int id : partition.system_nodes) {
      const Node& node = graph.nodes[id];
      clusters.push_back({.nodes = {id},
                          .outputs = std::vector<Edge>(node.outputs.size(), {id, 0}),
                          .kernel = MakeSystemKernel(system_, node.op),
                          .label = std::string(node.op.name())});
    }
    for (auto& [id, reason] : partition.left)
      Record({.node = NameOf(graph.nodes[id]), .detail = std::move(reason)});
    return clusters;
  }

  std::vector<Placement> Placements() const override {
    const std::lock_guard lock(mutex_);
    return placements_;
  }

 private:
  absl::StatusOr<Cluster> MakeCluster(const Graph& graph, Group group) {
    Cluster cluster{group.nodes, group.inputs, group.outputs};
    cluster.label = Cat(group.nodes.size(), group.nodes.size() == 1 ? " op" : " ops");
    if (group.replicas > 1) cluster.label += Cat(" on ", group.replicas, " replicas");
    if (group.waits) cluster.label += ", compiled when its shapes are known";
    Placement placement{NameOf(graph.nodes[group.nodes.front()]), true, cluster.label};
    if (group.waits) {
      cluster.kernel = MakeWaitingKernel(std::move(group));
    } else {
      Module module;
      try {
        module = LowerGraph(group.graph, group.replicas, precision_);
      } catch (const StatusError& refusal) {
        return Internal("the cluster at ", placement.node,
                        " cannot be lowered: ", std::string(refusal.status().message()));
      }
      placement.code = module.text;
      RETURN_IF_ERROR(CompileIfAhead(module, placement));
      cluster.kernel =
          MakeProgramKernel(system_, std::move(module), std::move(group.graph), Steady(graph, cluster));
    }
    Record(std::move(placement));
    return cluster;
  }

  absl::Status CompileIfAhead(const Module& module, Placement& placement) const {
    if (system_->has_chips()) return absl::OkStatus();
    const absl::StatusOr<System::Compiled> compiled = system_->CompileAhead(module);
    RETURN_IF_ERROR(Within(Cat("the cluster at ", placement.node), compiled.status()));
    placement.memory_bytes = compiled->memory_bytes;
    placement.file = compiled->file;
    return absl::OkStatus();
  }

  void Record(Placement placement) {
    // A server goes on planning, and nobody reads this.
    constexpr size_t kMostBytes = 32 << 20;
    const std::lock_guard lock(mutex_);
    recorded_bytes_ += sizeof(placement) + placement.node.size() + placement.code.size();
    if (recorded_bytes_ <= kMostBytes) placements_.push_back(std::move(placement));
  }

  const std::shared_ptr<System> system_;
  const std::string library_;
  const std::string precision_;
  mutable std::mutex mutex_;
  std::vector<Placement> placements_;
  size_t recorded_bytes_ = 0;
};

absl::StatusOr<std::unique_ptr<Device>> MakeDevice(const SessionOptions& options) {
  constexpr std::string_view kWithTopology = "tpu:";
  const auto option = [&](const char* name, const char* otherwise) {
    const auto found = options.device_options.find(name);
    return found == options.device_options.end() ? otherwise : found->second;
  };
  const std::string library = option("pjrt_library", "libtpu.so");
  const bool has_topology = options.device.starts_with(kWithTopology);
  if (!has_topology && options.device != "tpu") return std::make_unique<TpuDevice>(nullptr, library, "");
  const std::string topology = has_topology ? options.device.substr(kWithTopology.size()) : "";
  if (has_topology && topology.empty()) return Invalid("a topology, such as v5e:2x2, must follow tpu:");
  ASSIGN_OR_RETURN(std::shared_ptr<System> system, System::Open({library, topology, option("cache", "")}));
  return std::make_unique<TpuDevice>(std::move(system), library,
                                     options.precision == Precision::kBFloat16 ? "DEFAULT" : "HIGHEST");
}

}  // namespace
}  // namespace runnel::tpu

RUNNEL_PLUGIN("tpu", runnel::tpu::MakeDevice);
