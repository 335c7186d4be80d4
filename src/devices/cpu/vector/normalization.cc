#include "core/status.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/singles.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu {
namespace {

class NormalizationKernel final : public Kernel {
 public:
  NormalizationKernel(op::Normalization parameters, Unfused unfused)
      : parameters_(std::move(parameters)), unfused_(std::move(unfused)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const Tensor& x = inputs[0];
    for (const Tensor& per_row : inputs.subspan(1)) {
      if (per_row.size() != x.dim(1)) return unfused_.Run(context, inputs, outputs);
    }
    ASSIGN_OR_RETURN(outputs[0], ReuseOrAllocate(context, x));
    float* y = outputs[0].mutable_data<float>();
    const auto& [centered, epsilon, scale, offset] = parameters_;
    const int64_t columns = scale.size();
    const RowNormalization how{centered, epsilon, scale.data<float>(), offset.data<float>()};
    // A row pays for a square root and a division, and then for three passes over its elements.
    constexpr double kRowNanoseconds = 15, kElementNanoseconds = 0.15;
    context.ParallelFor(
        x.size() / columns, kRowNanoseconds + kElementNanoseconds * static_cast<double>(columns),
        [&](int64_t begin, int64_t end) {
          NormalizeRows(how, x.data<float>() + begin * columns, end - begin, columns, y + begin * columns);
        });
    return absl::OkStatus();
  }

 private:
  const op::Normalization parameters_;
  const Unfused unfused_;
};

}  // namespace

void ClaimNormalizations(Claims& claims) {
  constexpr double kFlopsPerElement = 8;
  for (int id = 0; id < claims.size(); ++id) {
    const Node& node = claims.node(id);
    const auto* parameters = node.As<op::Normalization>();
    if (parameters == nullptr) continue;
    const int64_t size = std::max<int64_t>(node.outputs[0].shape.num_elements(), 0);
    claims.Add({{id},
                node.inputs,
                {{id, 0}},
                std::make_shared<NormalizationKernel>(*parameters, Unfused(*node.bodies[0])),
                parameters->centered ? "layer-norm" : "rms-norm",
                kFlopsPerElement * static_cast<double>(size)});
  }
}

}  // namespace runnel::cpu
