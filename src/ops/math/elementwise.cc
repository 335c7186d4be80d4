#include "ops/math/elementwise.h"

#include <cmath>

namespace runnel {
namespace {

// The source of inputs[at], if that is a BroadcastTo that the other inputs make needless.
Value NeedlesslyBroadcast(const Values& inputs, size_t at) {
  const Value operand = inputs[at];
  if (operand.op() != OpId::kBroadcastTo) return {};
  const Value source = operand.inputs()[0];
  const Value target = operand.inputs()[1];
  Shape covered = source.shape();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i == at) continue;
    const bool is_its_shape = target.op() == OpId::kShape && target.inputs()[0] == inputs[i];
    if (is_its_shape && Absorbs(inputs[i].shape(), source.shape())) return source;
    if (inputs[i].shape().has_rank()) covered = Broadcast(covered, inputs[i].shape()).value_or(covered);
  }
  const Shape& full = operand.shape();
  return full.is_static() && Absorbs(full, source.shape()) && Absorbs(covered, full) ? source : Value();
}

class ElementwiseOp final : public OpKernel {
 public:
  ElementwiseOp(Op op, const ElementwiseRule& rule, ElementLoop loop)
      : op_(std::move(op)), rule_(rule), loop_(loop) {
    output_dtypes = {loop.result};
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override {
    if (rule_.check != nullptr) RETURN_IF_ERROR(rule_.check(inputs));
    return MapElements(context, loop_, inputs, outputs[0]);
  }

  absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const override {
    Shape shape;
    for (const Operand& input : inputs) {
      ASSIGN_OR_RETURN(shape, Broadcast(shape, input.shape));
    }
    outputs[0].shape = std::move(shape);
    return absl::OkStatus();
  }

  Values Simplify(const Values& inputs) const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const Value source = NeedlesslyBroadcast(inputs, i)) {
        Values smaller = inputs;
        smaller[i] = source;
        return {Apply(op_, smaller)};
      }
    }
    const Value simpler = rule_.simplify == nullptr ? Value() : rule_.simplify(inputs);
    return simpler ? Values{simpler} : Values{};
  }

  void Grad(Backward& backward) const override {
    AddBroadcastCotangents(backward, rule_.grad(backward.inputs(), backward.output(), backward.cotangent()));
  }

 private:
  const Op op_;
  const ElementwiseRule& rule_;
  const ElementLoop loop_;
};

}  // namespace

std::shared_ptr<OpKernel> ParseElementwise(NodeSpec& node, const ElementwiseRule& rule) {
  op_adaptor::CheckCount("inputs", node.input_count(), rule.arity, false);
  return std::make_shared<ElementwiseOp>(node.identity(), rule, rule.parse(node));
}

DType CommonDType(const NodeSpec& node, DTypeSet allowed) {
  for (int i = 1; i < node.input_count(); ++i) node.ExpectSame(i, 0);
  return node.Expect(0, allowed);
}

bool IsAllNumber(Value value, double number) {
  const Tensor* tensor = value.constant();
  if (tensor == nullptr || !(kReal | kHalves | DType::kBool).contains(value.dtype())) return false;
  const bool has_signed_zeros = (kFloating | kHalves).contains(value.dtype());
  for (int64_t i = 0; i < tensor->size(); ++i) {
    const double element = RealAt(*tensor, i);
    if (element != number || (has_signed_zeros && std::signbit(element) != std::signbit(number)))
      return false;
  }
  return true;
}

void AddBroadcastCotangents(Backward& backward, const Values& cotangents) {
  for (int i = 0; i < static_cast<int>(cotangents.size()); ++i) {
    if (!cotangents[i] || !backward.wants(i)) continue;
    const Value input = backward.input(i);
    const Values& all = backward.inputs();
    const bool has_full_shape = std::all_of(all.begin(), all.end(), [&](Value other) {
      return other == input || Absorbs(input.shape(), other.shape());
    });
    backward.Add(i, has_full_shape ? cotangents[i] : SumLike(cotangents[i], input));
  }
}

Value WithElementwiseGradient(const Values& inputs, Value y,
                              Values (*grad)(const Values& inputs, Value y, Value dy)) {
  return y.builder().WithGradient(inputs, {y}, [grad](Backward& backward) {
    AddBroadcastCotangents(backward, grad(backward.inputs(), backward.output(), backward.cotangent()));
  })[0];
}

}  // namespace runnel
