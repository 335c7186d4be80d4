// Narrow numbers, such as 16-bit floats. A node keeps them, so that a device may take it as it is. Its
// portable kernel converts them and calls the kernel for the wide dtype, and the pass "widen" writes those
// casts out.
#pragma once

#include <memory>
#include <vector>

#include "graph/op_kernel.h"

namespace runnel {

// The dtypes in which `op` computes inputs of these.
std::vector<DType> WideDTypes(const Op& op, std::vector<DType> inputs);

class WideningKernel final : public OpKernel {
 public:
  // `wide` was made for the WideDTypes of `inputs`.
  WideningKernel(Builder& builder, Op op, std::shared_ptr<const OpKernel> wide,
                 const std::vector<DType>& inputs);

  // The node's outputs, from casts around a node on the wide dtypes.
  Values Expand(const Values& inputs) const;

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override;
  absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const override;
  Values Simplify(const Values& inputs) const override;
  void Grad(Backward& backward) const override;

 private:
  Values Widened(Values inputs) const;

  const Op op_;
  const std::shared_ptr<const OpKernel> wide_;
  const std::vector<DType> wide_inputs_;
  // Null where nothing is converted.
  std::vector<std::shared_ptr<const OpKernel>> input_casts_;
  std::vector<std::shared_ptr<const OpKernel>> output_casts_;
};

}  // namespace runnel
