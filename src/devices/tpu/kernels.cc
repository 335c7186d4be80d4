#include "devices/tpu/kernels.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/plan_cache.h"
#include "devices/tpu/wire.h"
#include "runnel/extend/device.h"

namespace runnel::tpu {
namespace {

thread_local bool planning_for_host = false;

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(std::shared_ptr<System> system, Module module, Graph graph, std::vector<bool> steady)
      : system_(std::move(system)),
        module_(std::move(module)),
        graph_(std::move(graph)),
        steady_(std::move(steady)) {
    for (const Module::Variable& variable : module_.variables)
      handles_.insert(handles_.end(), variable.handles.begin(), variable.handles.end());
  }
  ~ProgramKernel() override { system_->Release(module_); }

  absl::Status Compile() const { return system_->has_chips() ? system_->Load(module_) : absl::OkStatus(); }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (!system_->has_chips()) {
      if (module_.replicas > 1)
        return FailedPrecondition("only a device can run this, and a topology has none");
      return RunOnHost(context, inputs, outputs);
    }
    int failed = 0;
    RETURN_IF_ERROR(WithVariables(handles_, [&](std::span<VariableCopies> variables) {
      ASSIGN_OR_RETURN(failed, system_->Run(module_, {inputs, steady_, variables, outputs}, context));
      return absl::OkStatus();
    }));
    if (failed == 0) return absl::OkStatus();
    // The device tells only what failed, and has changed nothing. The host's kernels can say with which
    // values.
    if (module_.replicas == 1) return RunOnHost(context, inputs, outputs);
    return failed == System::kUnfitVariable ? FailedPrecondition("a replica's variable is not initialized")
                                            : Invalid(module_.checks.at(failed - 1));
  }

 private:
  absl::StatusOr<std::shared_ptr<const Kernel>> HostPlan(Context& context) const {
    if (const std::lock_guard lock(mutex_); host_plan_ != nullptr) return host_plan_;
    const absl::Cleanup restore = [before = std::exchange(planning_for_host, true)] {
      planning_for_host = before;
    };
    ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> plan, context.Compile(graph_));
    const std::lock_guard lock(mutex_);
    return host_plan_ = std::move(plan);
  }
  absl::Status RunOnHost(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Kernel> plan, HostPlan(context));
    return plan->Run(context, inputs, outputs);
  }

  const std::shared_ptr<System> system_;
  const Module module_;
  const Graph graph_;
  const std::vector<bool> steady_;
  std::vector<Tensor> handles_;  // By variable, then replica.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Kernel> host_plan_;
};

class WaitingKernel final : public Kernel {
 public:
  explicit WaitingKernel(Group group) : group_(std::move(group)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Kernel> plan, PlanFor(inputs, context));
    return plan->Run(context, inputs, outputs);
  }

 private:
  absl::StatusOr<std::shared_ptr<const Kernel>> PlanFor(std::span<const Tensor> inputs,
                                                        Context& context) const {
    std::string key;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::span<const std::byte> bytes = inputs[i].bytes();
      key += inputs[i].shape().ToString();
      if (group_.deciding[i]) key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
    return plans_.FindOrBuild(key, context.run_options(), [&] { return Build(inputs, context); });
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> Build(std::span<const Tensor> inputs,
                                                      Context& context) const {
    std::vector<TensorType> types;
    std::vector<Tensor> constants(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      types.push_back({inputs[i].dtype(), inputs[i].shape()});
      if (!group_.deciding[i]) continue;
      // A copy, since a feed may borrow memory that its owner wants back.
      ASSIGN_OR_RETURN(constants[i], context.Allocate(inputs[i].dtype(), inputs[i].shape()));
      std::copy(inputs[i].bytes().begin(), inputs[i].bytes().end(), constants[i].mutable_bytes().begin());
    }
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph,
                     Specialize(group_.graph, types, constants, context));
    return context.Compile(*graph);
  }

  static constexpr size_t kMostPlans = 32;
  const Group group_;
  mutable PlanCache<std::string, Kernel> plans_{kMostPlans};
};

// TensorFlow's TopologyProto, for one host.
std::string TopologyOf(const std::vector<Core>& cores) {
  constexpr int kMeshShape = 1, kTasks = 2, kDevicesPerTask = 3, kCoordinates = 4;
  std::array<int64_t, 4> sizes{};
  std::string coordinates;
  for (const Core& core : cores) {
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      sizes[axis] = std::max(sizes[axis], core.place[axis] + 1);
      coordinates += Varint(core.place[axis]);
    }
  }
  std::string mesh;
  for (const int64_t size : sizes) mesh += Varint(size);
  return BytesField(kMeshShape, mesh) + IntField(kTasks, 1) + IntField(kDevicesPerTask, cores.size()) +
         BytesField(kCoordinates, coordinates);
}

class ConfigureKernel final : public Kernel {
 public:
  ConfigureKernel(std::shared_ptr<System> system, bool gives_topology)
      : system_(std::move(system)), gives_topology_(gives_topology) {}

  absl::Status Run(Context& /*context*/, std::span<Tensor> /*inputs*/,
                   std::span<Tensor> outputs) const override {
    ASSIGN_OR_RETURN(const std::vector<Core> cores, system_->Configure());
    std::vector<int32_t> ids;
    for (const Core& core : cores) ids.push_back(core.id);
    outputs[0] = gives_topology_ ? Tensor::Scalar(TopologyOf(cores)) : Tensor::Vector(ids);
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<System> system_;
  const bool gives_topology_;
};

class ShutdownKernel final : public Kernel {
 public:
  explicit ShutdownKernel(std::shared_ptr<System> system) : system_(std::move(system)) {}

  absl::Status Run(Context& /*context*/, std::span<Tensor> /*inputs*/,
                   std::span<Tensor> outputs) const override {
    absl::Status outcome;
    RETURN_IF_ERROR(system_->Shutdown(outcome));
    if (outputs.empty()) return outcome;
    outputs[0] = Tensor::Scalar(outcome.ok());
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<System> system_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Kernel>> MakeProgramKernel(std::shared_ptr<System> system, Module module,
                                                                Graph graph, std::vector<bool> steady) {
  const auto kernel = std::make_shared<ProgramKernel>(std::move(system), std::move(module), std::move(graph),
                                                      std::move(steady));
  RETURN_IF_ERROR(kernel->Compile());
  return kernel;
}

std::shared_ptr<const Kernel> MakeWaitingKernel(Group group) {
  return std::make_shared<WaitingKernel>(std::move(group));
}

std::shared_ptr<const Kernel> MakeSystemKernel(std::shared_ptr<System> system, const Op& op) {
  if (op == OpId::kShutdownSystem) return std::make_shared<ShutdownKernel>(std::move(system));
  return std::make_shared<ConfigureKernel>(std::move(system), op.As<op::ConfigureSystem>()->gives_topology);
}

bool IsPlanningForHost() { return planning_for_host; }

}  // namespace runnel::tpu
