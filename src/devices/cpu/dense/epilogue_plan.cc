#include "devices/cpu/dense/epilogue_plan.h"

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

std::optional<Epilogue> EpiloguePlan::Bind(std::span<const Tensor> inputs, int64_t result_columns) const {
  if (Known(columns) && result_columns != columns) return std::nullopt;
  Epilogue epilogue{.steps = {steps}, .nonlinearity = nonlinearity};
  if (bias_input >= 0) {
    epilogue.bias = WordsOf(inputs[bias_input]);
  } else if (!steps.empty() && steps.back().kind == ColumnStep::Kind::kAdd) {
    epilogue.steps.list = epilogue.steps.list.first(steps.size() - 1);
    epilogue.bias = steps.back().values.data();
  }
  return epilogue;
}

absl::Status EpiloguePlan::Prepare(Context& context, std::span<Tensor> inputs, const Shape& result,
                                   int64_t depth, Tensor& output, Epilogue& epilogue) const {
  if (static_shape && static_shape->num_elements() != result.num_elements()) return absl::OkStatus();
  Tensor fresh;
  if (!static_shape && !views.empty()) {
    // Views only share elements, so they can run before there are any.
    ASSIGN_OR_RETURN(fresh, context.Allocate(DType::kFloat32, result));
    for (const View& view : views) {
      const bool has_shape = view.shape_input >= 0;
      Tensor operands[] = {std::exchange(fresh, {}), has_shape ? inputs[view.shape_input] : Tensor()};
      if (!view.kernel->Run(context, {operands, has_shape ? 2U : 1U}, {&fresh, 1}).ok())
        return absl::OkStatus();
    }
  }
  const Shape& shape = static_shape ? *static_shape : fresh.has_value() ? fresh.shape() : result;
  if (residual_input >= 0) {
    Tensor& residual = inputs[residual_input];
    if (residual.shape() != shape) return absl::OkStatus();
    epilogue.residual = WordsOf(residual);
    if (residual.is_exclusive() && depth <= kBlockDepth) fresh = std::move(residual);
  }
  if (fresh.has_value()) {
    output = std::move(fresh);
  } else {
    ASSIGN_OR_RETURN(output, context.Allocate(dtype, shape));
  }
  return absl::OkStatus();
}

}  // namespace runnel::cpu::dense
