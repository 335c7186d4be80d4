#include "devices/cpu/dense/fusion.h"

#include <algorithm>

#include "core/status.h"
#include "devices/cpu/dense/inner_shapes.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu::dense {
namespace {

class FusedKernel final : public Kernel {
 public:
  FusedKernel(std::unique_ptr<const FastPath> path, Unfused unfused)
      : path_(std::move(path)), unfused_(std::move(unfused)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (outputs[0].has_value()) outputs[0] = Tensor();
    RETURN_IF_ERROR(path_->Run(context, inputs, outputs[0]));
    return outputs[0].has_value() ? absl::OkStatus() : unfused_.Run(context, inputs, outputs);
  }

 private:
  const std::unique_ptr<const FastPath> path_;
  const Unfused unfused_;
};

}  // namespace

void Fusion::AddLabel(std::string_view part) {
  if (!label_.empty()) label_ += '+';
  label_ += part;
}

void Fusion::AddProducts(const Shape& result, int64_t depth) {
  if (depth >= 0 && result.is_static())
    flops_ += 2.0 * static_cast<double>(result.num_elements()) * static_cast<double>(depth);
}

void Fusion::Commit(Edge output, std::unique_ptr<const FastPath> path) {
  for (const NodeGroup& group : ShapeGroups(output)) ClaimInnerShape(*claims_, group);
  Cluster cluster{
      .nodes = nodes(), .inputs = inputs(), .outputs = {output}, .label = label_, .flops = flops_};
  cluster.kernel = std::make_shared<FusedKernel>(std::move(path), Unfused(graph(), cluster));
  claims_->Add(std::move(cluster));
}

}  // namespace runnel::cpu::dense
