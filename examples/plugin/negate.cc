// The smallest useful shape of a device: it takes each float32 Neg, and leaves the rest to the CPU.
//
//   runnel show MODEL --plan --plugin libnegate_plugin.so --device negate
#include <algorithm>
#include <functional>

#include "runnel/extend/plugin.h"

namespace {

class NegateKernel final : public runnel::Kernel {
 public:
  absl::Status Run(runnel::Context& context, std::span<runnel::Tensor> inputs,
                   std::span<runnel::Tensor> outputs) const override {
    absl::StatusOr<runnel::Tensor> result = context.Allocate(inputs[0].dtype(), inputs[0].shape());
    if (!result.ok()) return result.status();
    const std::span<const float> x = inputs[0].values<float>();
    std::transform(x.begin(), x.end(), result->mutable_data<float>(), std::negate<>());
    outputs[0] = *std::move(result);
    return absl::OkStatus();
  }
};

class NegateDevice final : public runnel::Device {
 public:
  std::string_view name() const override { return "negate"; }
  std::string Description() const override { return "An example that negates float32 tensors"; }
  bool Supports(runnel::OpId op) const override { return op == runnel::OpId::kNeg; }

  absl::StatusOr<std::vector<runnel::Cluster>> Claim(const runnel::Graph& graph,
                                                     runnel::Context& /*context*/) override {
    std::vector<runnel::Cluster> clusters;
    for (int id = 0; id < static_cast<int>(graph.nodes.size()); ++id) {
      const runnel::Node& node = graph.nodes[id];
      if (!Supports(node.op.id()) || node.outputs[0].dtype != runnel::DType::kFloat32) continue;
      clusters.push_back({.nodes = {id},
                          .inputs = node.inputs,
                          .outputs = {{id, 0}},
                          .kernel = std::make_shared<NegateKernel>(),
                          .label = "negation"});
    }
    return clusters;
  }
};

absl::StatusOr<std::unique_ptr<runnel::Device>> MakeDevice(const runnel::SessionOptions& /*options*/) {
  return std::make_unique<NegateDevice>();
}

}  // namespace

RUNNEL_PLUGIN("negate", MakeDevice);
