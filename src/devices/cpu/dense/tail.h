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

// In this order: arithmetic with constants for each column, a computed bias, a residual, and an activation.
// Reshapes may lie anywhere before the residual.
class Tail {
 public:
  struct Options {
    const Tensor* weights = nullptr;  // Constant ones, which may absorb a factor.
    bool residual = true;
  };

  // Takes as much after `result` as it can.
  Tail(Fusion& fusion, Edge result, Options options);
  Tail(Tail&&) = default;
  Tail& operator=(Tail&&) = default;

  Edge output() const { return output_; }
  // A factor for each column, for the weights to absorb; or empty.
  std::vector<float> TakeScale() { return std::move(scale_); }
  // Whether it keeps the shape and needs no residual, so that the result can be made piece by piece.
  bool is_local() const { return views_.empty() && residual_ < 0; }

  // All but the residual. Nothing when the inputs do not fit.
  std::optional<Epilogue> Bind(std::span<const Tensor> inputs, int64_t columns) const {
    std::optional<Epilogue> epilogue;
    if (Known(columns_) && columns != columns_) return epilogue;
    epilogue = epilogue_;
    if (bias_input_ >= 0) epilogue->bias = inputs[bias_input_].data<float>();
    return epilogue;
  }
  // Gives `output` room for a result of that shape, whose sums have `depth` terms at most. That may be the
  // residual's own memory. Completes the epilogue. Leaves `output` without a value when the inputs do not
  // fit.
  absl::Status Prepare(Context& context, std::span<Tensor> inputs, const Shape& result, int64_t depth,
                       Tensor& output, Epilogue& epilogue) const;

 private:
  struct View {
    std::shared_ptr<const Kernel> kernel;
    int shape_input = -1;
  };

  // Tries `match` on the output, and on each view of it in turn.
  bool Extend(Fusion& fusion, FunctionRef<bool(Edge)> match);
  bool MatchStep(Fusion& fusion, Edge edge);
  void FoldFactor(const Tensor& weights);
  bool MatchSum(Fusion& fusion, Edge edge, bool as_bias);
  bool MatchClamp(Fusion& fusion, Edge edge);
  void Advance(Fusion& fusion, int node);

  Edge output_;
  int64_t columns_;
  std::vector<float> scale_;
  std::vector<ColumnStep> steps_;
  int bias_input_ = -1;
  int residual_ = -1;
  Epilogue epilogue_;  // Its constant parts, which point into the steps.
  std::vector<View> views_;
  std::optional<Shape> static_shape_;
};

}  // namespace runnel::cpu::dense
