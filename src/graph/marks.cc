#include "graph/marks.h"

#include <algorithm>

#include "core/elements.h"
#include "core/environment.h"
#include "graph/core_ops.h"
#include "graph/op_adaptor.h"

namespace runnel {
namespace {

// "Fail" and "Keep": running one gives a fixed status.
class StatusOp final : public OpKernel {
 public:
  StatusOp(absl::Status status, std::vector<DType> outputs) : status_(std::move(status)) {
    has_gradient = true;
    output_dtypes = std::move(outputs);
  }
  absl::Status Run(Context& /*context*/, std::span<Tensor> /*inputs*/, Outputs /*outputs*/) const override {
    return status_;
  }
  absl::Status Infer(Operands /*inputs*/, std::span<TensorType> /*outputs*/) const override {
    return status_;
  }
  Values Simplify(const Values& /*inputs*/) const override { return {}; }
  void Grad(Backward& /*backward*/) const override {}

 private:
  absl::Status status_;
};

// Shows a rule the node that the mark stands for.
class MarkedBackward final : public Backward {
 public:
  explicit MarkedBackward(Backward& mark)
      : mark_(mark),
        skipped_(static_cast<int>(mark.outputs().size())),
        inputs_(mark.inputs().begin() + skipped_, mark.inputs().end()) {}

  const Values& inputs() const override { return inputs_; }
  const Values& outputs() const override { return mark_.outputs(); }
  bool has_cotangent(int output) const override { return mark_.has_cotangent(output); }
  Value cotangent(int output) override { return mark_.cotangent(output); }
  bool wants(int input) const override { return mark_.wants(skipped_ + input); }
  void Add(int input, Value cotangent) override { mark_.Add(skipped_ + input, cotangent); }
  void AddRows(int input, Value indices, Value rows) override {
    mark_.AddRows(skipped_ + input, indices, rows);
  }

 private:
  Backward& mark_;
  const int skipped_;
  const Values inputs_;
};

size_t PositionOf(int input, size_t count) {
  const int64_t position = input < 0 ? input + static_cast<int64_t>(count) : input;
  Require(position >= 0 && position < static_cast<int64_t>(count), "input ", input, " is missing");
  return position;
}

bool AreMet(const Needs& needs, const Values& inputs) {
  for (int input : needs.constants) {
    if (inputs[PositionOf(input, inputs.size())].constant() == nullptr) return false;
  }
  return std::all_of(inputs.begin(), inputs.end(), [&](Value input) {
    return needs.shapes ? input.shape().is_static() : !needs.ranks || input.rank() >= 0;
  });
}

}  // namespace

CustomGradientOp::CustomGradientOp(const Values& outputs, GradientRule rule) : rule_(std::move(rule)) {
  has_gradient = true;
  for (Value output : outputs) output_dtypes.push_back(output.dtype());
}

absl::Status CustomGradientOp::Run(Context& /*context*/, std::span<Tensor> inputs, Outputs outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = std::move(inputs[i]);
  return absl::OkStatus();
}

absl::Status CustomGradientOp::Infer(Operands inputs, std::span<TensorType> outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].shape = inputs[i].shape;
    if (inputs[i].contents != nullptr)
      outputs[i].contents = std::make_shared<TensorType>(*inputs[i].contents);
  }
  return absl::OkStatus();
}

void CustomGradientOp::Grad(Backward& backward) const {
  MarkedBackward marked(backward);
  rule_(marked);
}

DeferredOp::DeferredOp(Needs needs, std::vector<DType> outputs, Recipe recipe,
                       std::shared_ptr<const Origin> origin)
    : needs_(std::move(needs)), recipe_(std::move(recipe)), origin_(std::move(origin)) {
  output_dtypes = std::move(outputs);
}

bool DeferredOp::Key::operator==(const Key& other) const {
  return types == other.types &&
         std::equal(constants.begin(), constants.end(), other.constants.begin(), Identical);
}

absl::StatusOr<std::shared_ptr<const Kernel>> DeferredOp::PlanFor(Inputs inputs, Context& context) const {
  Key wanted;
  for (const Tensor& input : inputs) {
    wanted.types.push_back({input.dtype(), needs_.shapes ? input.shape() : Shape::OfRank(input.rank())});
  }
  for (int input : needs_.constants) wanted.constants.push_back(inputs[PositionOf(input, inputs.size())]);
  if (auto plan = plans_.Find([&](const Key& key, const Kernel& /*plan*/) { return key == wanted; }))
    return plan;

  // A fed tensor may borrow memory that its owner changes after the run.
  for (Tensor& constant : wanted.constants) {
    ASSIGN_OR_RETURN(constant, MakeExclusive(context, constant));
  }
  return plans_.FindOrBuild(wanted, context.run_options(), [&] { return Build(wanted, context); });
}

absl::StatusOr<std::shared_ptr<const Kernel>> DeferredOp::Build(const Key& key, Context& context) const {
  const auto with_constants = [&](Builder& builder, Values args) {
    const Builder::OriginScope origin(builder, origin_);
    for (size_t i = 0; i < key.constants.size(); ++i) {
      args[PositionOf(needs_.constants[i], args.size())] = builder.Const(key.constants[i]);
    }
    return recipe_(builder, args);
  };
  ASSIGN_OR_RETURN(
      const std::shared_ptr<const Graph> graph,
      BuildGraph(context, key.types, with_constants, {context.environment().options().optimize}));
  const auto has_dtype = [&](Edge result, DType dtype) { return graph->type(result).dtype == dtype; };
  if (!std::equal(graph->results.begin(), graph->results.end(), output_dtypes.begin(), output_dtypes.end(),
                  has_dtype)) {
    return Internal("the op was built with other outputs than it declared");
  }
  return context.Compile(*graph);
}

absl::Status DeferredOp::Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Kernel> plan, PlanFor(inputs, context));
  return plan->Run(context, inputs, outputs);
}

Values Builder::Defer(const Values& inputs, const Needs& needs, const std::vector<DType>& outputs,
                      Recipe recipe, Effect effect) {
  if (!AreMet(needs, inputs)) {
    return AddNode(OpId::kDeferred, std::make_shared<DeferredOp>(needs, outputs, std::move(recipe), origin_),
                   inputs, effect);
  }
  try {
    return recipe(*this, inputs);
  } catch (const StatusError& error) {
    if (!in_body() || !absl::IsInvalidArgument(error.status())) throw;
    return Fail(error.status(), outputs);
  }
}

Values Builder::Fail(const absl::Status& error, const std::vector<DType>& outputs) {
  return AddNode(op::Fail{error}, std::make_shared<StatusOp>(error, outputs), {});
}

void Builder::Keep(Value value) {
  AddNode(op::Keep{}, std::make_shared<StatusOp>(absl::OkStatus(), std::vector<DType>()), {value});
}

Node KeepOfErrors(Edge edge, std::shared_ptr<const Origin> origin) {
  return {.op = op::Keep{.only_errors = true},
          .inputs = {edge},
          .effect = Effect::kChecks,
          .origin = std::move(origin),
          .kernel = std::make_shared<StatusOp>(absl::OkStatus(), std::vector<DType>())};
}

Values Builder::WithGradient(const Values& inputs, const Values& outputs, GradientRule rule) {
  if (!options_.keep_gradient_marks) return outputs;
  Values operands = outputs;
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return AddNode(OpId::kCustomGradient, std::make_shared<CustomGradientOp>(outputs, std::move(rule)),
                 operands);
}

Value StopGradient(Value x) {
  if (!kDifferentiable.contains(x.dtype()) && x.dtype() != DType::kVariant) return x;
  return x.builder().WithGradient({}, {x}, [](Backward& /*backward*/) {}).front();
}

}  // namespace runnel
