#include "devices/cpu/dense/fusion.h"

#include <algorithm>
#include <cmath>

#include "core/status.h"
#include "devices/cpu/dense/inner_shapes.h"
#include "devices/cpu/vector/unfused.h"
#include "runnel/profile.h"

namespace runnel::cpu::dense {
namespace {

class FusedKernel final : public Kernel {
 public:
  FusedKernel(std::unique_ptr<const FastPath> path, Unfused unfused, std::shared_ptr<const Origin> origin)
      : path_(std::move(path)), unfused_(std::move(unfused)), origin_(std::move(origin)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (outputs[0].has_value()) outputs[0] = Tensor();
    Profile* const profile = context.run_options().profile;
    std::vector<Tensor> kept;  // Sharing them keeps the fast path from writing over one.
    if (profile != nullptr && profile->measures_losses()) kept.assign(inputs.begin(), inputs.end());
    RETURN_IF_ERROR(path_->Run(context, inputs, outputs[0]));
    if (!outputs[0].has_value()) return unfused_.Run(context, inputs, outputs);
    return kept.empty() || outputs[0].dtype() != DType::kFloat32 ? absl::OkStatus()
                                                                 : RecordLoss(context, kept, outputs[0]);
  }

 private:
  absl::Status RecordLoss(Context& context, std::span<Tensor> inputs, const Tensor& rounded) const {
    Tensor exact;
    RETURN_IF_ERROR(unfused_.Run(context, inputs, {&exact, 1}));
    double squared_error = 0, squared_length = 0;
    for (int64_t i = 0; i < exact.size(); ++i) {
      const double value = exact.data<float>()[i], error = rounded.data<float>()[i] - value;
      if (!std::isfinite(value)) continue;
      squared_error += error * error;
      squared_length += value * value;
    }
    context.run_options().profile->RecordLoss(origin_ ? origin_->name : "", squared_error, squared_length);
    return absl::OkStatus();
  }

  const std::unique_ptr<const FastPath> path_;
  const Unfused unfused_;
  const std::shared_ptr<const Origin> origin_;  // Of the product.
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
  const auto product = std::ranges::find_if(
      cluster.nodes, [&](int id) { return node(id).op == OpId::kMatMul || node(id).op == OpId::kConv; });
  cluster.kernel =
      std::make_shared<FusedKernel>(std::move(path), Unfused(graph(), cluster),
                                    node(product != cluster.nodes.end() ? *product : output.node).origin);
  claims_->Add(std::move(cluster));
}

}  // namespace runnel::cpu::dense
