#include "devices/cpu/vector/unfused.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/status.h"
#include "devices/cpu/vector/groups.h"

namespace runnel::cpu {
namespace {

// A While whose bodies are planned at its first run, which for most never comes.
class LateLoop final : public Kernel {
 public:
  explicit LateLoop(std::vector<std::shared_ptr<const Graph>> bodies) : bodies_(std::move(bodies)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    RETURN_IF_ERROR(Plan(context));
    while (true) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      std::vector<Tensor> args(inputs.begin(), inputs.end());
      Tensor proceed;
      RETURN_IF_ERROR(condition_->Run(context, args, {&proceed, 1}));
      if (!*proceed.data<bool>()) break;
      std::move(inputs.begin(), inputs.begin() + std::ssize(outputs), args.begin());
      std::copy(inputs.begin() + std::ssize(outputs), inputs.end(), args.begin() + std::ssize(outputs));
      RETURN_IF_ERROR(step_->Run(context, args, inputs.first(outputs.size())));
    }
    std::move(inputs.begin(), inputs.begin() + std::ssize(outputs), outputs.begin());
    return absl::OkStatus();
  }

 private:
  absl::Status Plan(Context& context) const {
    const std::lock_guard lock(mutex_);
    if (step_ != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(condition_, context.Compile(*bodies_[0]));
    ASSIGN_OR_RETURN(step_, context.Compile(*bodies_[1]));
    return absl::OkStatus();
  }

  const std::vector<std::shared_ptr<const Graph>> bodies_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Kernel> condition_;
  mutable std::shared_ptr<const Kernel> step_;
};

Cluster AsCluster(const Graph& whole) {
  Cluster cluster{.outputs = whole.results};
  for (int id = 0; id < std::ssize(whole.nodes); ++id) {
    if (id < whole.arg_count) {
      cluster.inputs.push_back({id, 0});
    } else if (whole.nodes[id].op != OpId::kConst) {
      cluster.nodes.push_back(id);
    }
  }
  return cluster;
}

std::shared_ptr<const Kernel> PortableKernelOf(const Node& node) {
  if (node.op.traits().composite) return std::make_shared<Unfused>(*node.bodies[0]);
  return node.op == OpId::kWhile ? std::make_shared<LateLoop>(node.bodies) : node.kernel;
}

}  // namespace

Unfused::Unfused(const Graph& whole) : Unfused(whole, AsCluster(whole)) {}

Unfused::Unfused(const Graph& graph, const Cluster& cluster) {
  std::map<int64_t, int> slot_of;
  const auto slot = [&](Edge edge) {
    const auto [entry, is_new] = slot_of.try_emplace(KeyOf(edge), slots_.size());
    if (is_new) slots_.push_back(graph.constant(edge) != nullptr ? *graph.constant(edge) : Tensor());
    return entry->second;
  };
  slots_.resize(cluster.inputs.size());
  for (int index = 0; index < std::ssize(cluster.inputs); ++index)
    slot_of[KeyOf(cluster.inputs[index])] = index;

  std::vector<int> order = cluster.nodes;
  std::sort(order.begin(), order.end());
  for (int id : order) {
    const Node& node = graph.nodes[id];
    Step step{.kernel = PortableKernelOf(node),
              .origin = node.origin,
              .output_count = static_cast<int>(node.outputs.size())};
    for (Edge input : node.inputs) step.inputs.push_back(slot(input));
    step.first_output = static_cast<int>(slots_.size());
    for (int index = 0; index < step.output_count; ++index) slot({id, index});
    steps_.push_back(std::move(step));
  }
  for (Edge output : cluster.outputs) outputs_.push_back(slot(output));
}

absl::Status Unfused::Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const {
  std::vector<Tensor> slots = slots_;
  std::move(inputs.begin(), inputs.end(), slots.begin());
  for (const Step& step : steps_) {
    std::vector<Tensor> args;
    args.reserve(step.inputs.size());
    for (int slot : step.inputs) args.push_back(slots[slot]);
    const std::span<Tensor> results = std::span(slots).subspan(step.first_output, step.output_count);
    RETURN_IF_ERROR(AtOrigin(step.origin.get(), step.kernel->Run(context, args, results)));
  }
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index] = slots[outputs_[index]];
  return absl::OkStatus();
}

absl::Status AtOrigin(const Origin* origin, const absl::Status& status) {
  return status.ok() || origin == nullptr || origin->op.empty() ? status
                                                                : AtNode(origin->name, origin->op, status);
}

}  // namespace runnel::cpu
