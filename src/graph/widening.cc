#include "graph/widening.h"

#include <algorithm>

#include "graph/core_ops.h"

namespace runnel {
namespace {

// Shows a gradient rule a node on other dtypes, and casts what it adds back to those of the real inputs.
class RetypedBackward final : public Backward {
 public:
  RetypedBackward(Backward& real, Values inputs, Values outputs, DType cotangent)
      : real_(real), inputs_(std::move(inputs)), outputs_(std::move(outputs)), cotangent_(cotangent) {}

  const Values& inputs() const override { return inputs_; }
  const Values& outputs() const override { return outputs_; }
  bool has_cotangent(int output) const override { return real_.has_cotangent(output); }
  Value cotangent(int output) override { return Cast(real_.cotangent(output), cotangent_); }
  bool wants(int input) const override { return real_.wants(input); }
  void Add(int input, Value cotangent) override {
    real_.Add(input, Cast(cotangent, real_.input(input).dtype()));
  }
  void AddRows(int input, Value indices, Value rows) override {
    real_.AddRows(input, indices, Cast(rows, real_.input(input).dtype()));
  }

 private:
  Backward& real_;
  const Values inputs_;
  const Values outputs_;
  const DType cotangent_;
};

// A product's accumulator, and the positions of the two inputs that it multiplies.
struct Factors {
  DType accumulator;
  size_t first;
  size_t second;
};

Factors FactorsOf(const Op& op) {
  if (const auto* conv = op.As<op::Conv>()) return {conv->accumulator, 0, 1};
  if (const auto* grad = op.As<op::ConvInputGrad>()) return {grad->accumulator, 1, 2};
  if (const auto* grad = op.As<op::ConvFilterGrad>()) return {grad->accumulator, 0, 2};
  return {op.As<op::MatMul>()->accumulator, 0, 1};
}

absl::Status Convert(Context& context, const OpKernel* cast, Tensor& tensor) {
  if (cast == nullptr) return absl::OkStatus();
  Tensor source = std::exchange(tensor, Tensor());
  return cast->Run(context, {&source, 1}, {&tensor, 1});
}

}  // namespace

std::vector<DType> WideDTypes(const Op& op, std::vector<DType> inputs) {
  if (op.traits().product) {
    const auto [accumulator, first, second] = FactorsOf(op);
    // Anything else is left for the kernel to refuse.
    if (second < inputs.size() && inputs[first] == inputs[second])
      inputs[first] = inputs[second] = accumulator;
  } else if (op.traits().widens) {
    std::replace_if(
        inputs.begin(), inputs.end(), [](DType dtype) { return kHalves.contains(dtype); }, DType::kFloat32);
  }
  return inputs;
}

WideningKernel::WideningKernel(Builder& builder, Op op, std::shared_ptr<const OpKernel> wide,
                               const std::vector<DType>& inputs)
    : op_(std::move(op)), wide_(std::move(wide)), wide_inputs_(WideDTypes(op_, inputs)) {
  const auto cast = [&](DType from, DType to) {
    return from == to ? nullptr : builder.MakeKernel(op::Cast{to}, {from});
  };
  DType narrow = DType::kFloat32;
  for (size_t i = 0; i < inputs.size(); ++i) {
    input_casts_.push_back(cast(inputs[i], wide_inputs_[i]));
    if (inputs[i] != wide_inputs_[i] && !op_.traits().product) narrow = inputs[i];
  }
  for (const DType computed : wide_->output_dtypes) {
    output_dtypes.push_back(computed == DType::kFloat32 ? narrow : computed);
    output_casts_.push_back(cast(computed, output_dtypes.back()));
  }
  has_gradient = wide_->has_gradient;
}

Values WideningKernel::Widened(Values inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Cast(inputs[i], wide_inputs_[i]);
  return inputs;
}

Values WideningKernel::Expand(const Values& inputs) const {
  Values outputs = inputs[0].builder().Add(op_, Widened(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Cast(outputs[i], output_dtypes[i]);
  return outputs;
}

absl::Status WideningKernel::Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const {
  for (size_t i = 0; i < inputs.size(); ++i)
    RETURN_IF_ERROR(Convert(context, input_casts_[i].get(), inputs[i]));
  RETURN_IF_ERROR(wide_->Run(context, inputs, outputs));
  for (size_t i = 0; i < outputs.size(); ++i)
    RETURN_IF_ERROR(Convert(context, output_casts_[i].get(), outputs[i]));
  return absl::OkStatus();
}

absl::Status WideningKernel::Infer(Operands inputs, std::span<TensorType> outputs) const {
  std::vector<Operand> wide(inputs.begin(), inputs.end());
  for (size_t i = 0; i < wide.size(); ++i) {
    if (std::exchange(wide[i].dtype, wide_inputs_[i]) != wide_inputs_[i])
      wide[i].value = wide[i].partial = nullptr;
  }
  return wide_->Infer(wide, outputs);
}

// What is exact in float32 need not be in 16 bits, so other ops are simplified once they are widened.
Values WideningKernel::Simplify(const Values& inputs) const {
  return op_.traits().product ? wide_->Simplify(inputs) : Values();
}

void WideningKernel::Grad(Backward& backward) const {
  if (op_.traits().product) {
    // Where the result was rounded to the factors' dtype, its cotangent has that too, and the products stay
    // narrow.
    const DType narrow = backward.input(static_cast<int>(FactorsOf(op_).first)).dtype();
    const Value cotangent = backward.cotangent();
    if (cotangent.op() == OpId::kCast && cotangent.inputs()[0].dtype() == narrow) {
      RetypedBackward narrowed(backward, backward.inputs(), backward.outputs(), narrow);
      return wide_->Grad(narrowed);
    }
  }
  const Values inputs = Widened(backward.inputs());
  const Values outputs = inputs[0].builder().Add(op_, inputs);
  RetypedBackward widened(backward, inputs, outputs, outputs[0].dtype());
  wide_->Grad(widened);
}

}  // namespace runnel
