// The nodes after a product or a convolution that become part of it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/shapes.h"
#include "devices/cpu/dense/fusion.h"
#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

// In this order: arithmetic with constants for each column, a computed bias, a residual, and a nonlinearity.
// Reshapes may lie anywhere before the residual. Inputs are positions among the kernel's, or -1.
struct EpiloguePlan {
  struct View {
    std::shared_ptr<const Kernel> kernel;
    int shape_input = -1;
  };

  // Whether it keeps the shape and needs no residual, so that the result can be made piece by piece.
  bool is_local() const { return views.empty() && residual_input < 0; }
  // All but the residual. Nothing when the inputs do not fit. It points into this plan.
  std::optional<Epilogue> Bind(std::span<const Tensor> inputs, int64_t result_columns) const;
  // Gives `output` room for a result of that shape, whose sums have `depth` terms at most. That may be the
  // residual's own memory. Completes the epilogue. Leaves `output` without a value when the inputs do not
  // fit.
  absl::Status Prepare(Context& context, std::span<Tensor> inputs, const Shape& result, int64_t depth,
                       Tensor& output, Epilogue& epilogue) const;

  DType dtype = DType::kFloat32;  // With any other, the plan is empty.
  int64_t columns = Shape::kUnknown;
  std::vector<float> weight_scale;  // A factor for each column, for the weights to absorb; or empty.
  std::vector<ColumnStep> steps;
  int bias_input = -1;
  int residual_input = -1;
  Nonlinearity nonlinearity;
  std::vector<View> views;
  std::optional<Shape> static_shape;  // After the views.
};

struct EpilogueOptions {
  const Tensor* weights = nullptr;  // Constant ones, which may absorb a factor.
  bool residual = true;
};

// Takes as much after `result` as it can, and moves `result` to the end of that.
EpiloguePlan MatchEpilogue(Fusion& fusion, Edge& result, const EpilogueOptions& options = {});

}  // namespace runnel::cpu::dense
