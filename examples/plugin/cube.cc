// A plugin that adds an op, y = scale * x^3, with its shape rule and gradient.
#include <runnel/runnel.h>

namespace {

using runnel::Attrs;
using runnel::Shape;
using runnel::Tensor;

absl::StatusOr<std::vector<Shape>> CubeShape(const Attrs& attrs, std::span<const Shape> inputs) {
  if (attrs.Get<float>("scale") == nullptr) return absl::InvalidArgumentError("scale must be a float");
  return std::vector{inputs[0]};
}

absl::Status Cube(runnel::Context& context, const Attrs& attrs, std::span<const Tensor> inputs,
                  std::span<Tensor> outputs) {
  const float scale = *attrs.Get<float>("scale");
  const float* x = inputs[0].data<float>();
  float* y = outputs[0].mutable_data<float>();
  context.ParallelFor(inputs[0].size(), /*nanoseconds_each=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y[i] = scale * x[i] * x[i] * x[i];
  });
  return absl::OkStatus();
}

std::vector<runnel::Symbol> CubeGradient(const runnel::GradientArgs& node) {
  const float* scale = node.attrs.Get<float>("scale");
  if (scale == nullptr) throw std::invalid_argument("scale must be a float");
  const runnel::Expr<float> x(node.inputs[0]), cotangent(node.cotangents[0]);
  return {cotangent * x * x * (3 * *scale)};
}

absl::Status RegisterOps() {
  return runnel::RegisterOp({.name = "Cube",
                             .inputs = {"x: float32"},
                             .outputs = {"y: float32"},
                             .defaults = {{"scale", 1.0F}},
                             .shape = CubeShape,
                             .kernel = Cube,
                             .gradient = CubeGradient});
}

}  // namespace

RUNNEL_OP_PLUGIN(RegisterOps);
