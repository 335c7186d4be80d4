#include "runnel/derivatives.h"

#include <algorithm>

#include "api/plan_impl.h"
#include "api/sessions.h"
#include "api/trace.h"
#include "core/dtypes.h"
#include "frontends/tensorflow/request.h"
#include "graph/core_ops.h"
#include "passes/gradient/gradient.h"
#include "runnel/differentiable.h"

namespace runnel {
namespace {

std::vector<int> DifferentiablePositions(const std::vector<TensorInfo>& tensors) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (kDifferentiable.contains(tensors[i].dtype)) positions.push_back(i);
  }
  return positions;
}

// `tensors`, followed by a derivative for each of `primals` that has one.
std::vector<TensorInfo> WithDerivatives(std::vector<TensorInfo> tensors, std::string_view prefix,
                                        const std::vector<TensorInfo>& primals) {
  for (const int position : DifferentiablePositions(primals)) {
    const TensorInfo& primal = primals[position];
    std::string name = Cat(prefix, primal.name);
    while (std::any_of(tensors.begin(), tensors.end(),
                       [&](const TensorInfo& other) { return other.name == name; }))
      name += '\'';
    tensors.push_back({.name = name, .dtype = primal.dtype, .shape = primal.shape});
  }
  return tensors;
}

// `count` values, of which those at `positions` are `given` and the rest null.
Values Spread(std::span<const Value> given, const std::vector<int>& positions, size_t count) {
  Values spread(count);
  for (size_t i = 0; i < positions.size(); ++i) spread[positions[i]] = given[i];
  return spread;
}

std::shared_ptr<const Plan::Impl> MakeVjp(const Plan::Impl& plan) {
  const auto recipe = [function = plan.callable.recipe(), count = std::ssize(plan.inputs),
                       sources = DifferentiablePositions(plan.inputs),
                       seeded = DifferentiablePositions(plan.outputs)](Builder& builder, const Values& args) {
    const Differentiated found = Vjp(builder, function, Values(args.begin(), args.begin() + count), sources,
                                     [&](const Values& outputs) {
                                       return Spread(std::span(args).subspan(count), seeded, outputs.size());
                                     });
    Values results = found.outputs;
    for (const Value gradient : found.Gradients()) results.push_back(gradient);
    return results;
  };
  return std::make_shared<Plan::Impl>(plan.session, WithDerivatives(plan.inputs, "grad/", plan.outputs),
                                      WithDerivatives(plan.outputs, "grad/", plan.inputs), recipe);
}

// Builds the plan in its own session, where its variables and tables are.
Values InlineForeign(Builder& builder, const Plan::Impl& plan, const Values& args) {
  std::vector<TensorType> types;
  for (const Value arg : args) types.push_back(arg.type());
  Context context(plan.session->environment(), builder.context().run_options());
  const auto graph = OrThrow(BuildGraph(context, types, plan.callable.recipe(), builder.options()));
  // This session would not hear of a change to such a variable, so it must not take one for a constant.
  return builder.Inline(*graph, args, [&](const Node& node, const Values& inputs) -> std::optional<Values> {
    if (node.op != OpId::kReadVariable) return std::nullopt;
    return builder.Replay(node, {Apply(OpId::kOpaque, inputs)});
  });
}

}  // namespace

absl::StatusOr<Plan> CompileFunction(GraphFunction function, std::vector<TensorInfo> inputs,
                                     const SessionOptions& options) {
  return Catching([&]() -> absl::StatusOr<Plan> {
    std::vector<TensorType> types;
    for (const TensorInfo& input : inputs) {
      if (input.dtype == DType::kInvalid) return Invalid("input ", input.name, " needs a dtype");
      types.push_back({input.dtype, input.shape});
    }
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, NewSession(options));
    const Recipe recipe = Trace::RecipeOf(std::move(function));
    Context context(session->environment());
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph,
                     BuildGraph(context, types, recipe, {.optimize = false}));
    std::vector<TensorInfo> outputs;
    for (const Edge result : graph->results) {
      outputs.push_back({.name = Cat(outputs.size()),
                         .dtype = graph->type(result).dtype,
                         .shape = graph->type(result).shape});
    }
    return Plan(std::make_shared<Plan::Impl>(session, std::move(inputs), std::move(outputs), recipe));
  });
}

std::vector<Symbol> CallPlan(const Plan& plan, const std::vector<Symbol>& inputs) {
  Require(!inputs.empty(), "a plan needs an input, to tell which graph it is called in");
  Require(inputs.size() == plan.inputs().size(), "got ", inputs.size(), " inputs, but the plan takes ",
          ListTensors(plan.inputs()));
  Trace& trace = Trace::Of(inputs.front());
  Builder& builder = trace.builder();
  Values args = trace.ValuesOf(inputs);
  for (size_t i = 0; i < args.size(); ++i) {
    const TensorInfo& input = plan.inputs()[i];
    Require(input.dtype == args[i].dtype() || input.dtype == DType::kInvalid, "the plan takes ",
            input.ToString(), ", but is given ", args[i].dtype());
    args[i] = EnsureShape(args[i], input.shape);
  }
  const bool is_own = &builder.context().environment() == &plan.impl().session->environment();
  return trace.SymbolsOf(is_own ? plan.impl().callable.recipe()(builder, args)
                                : InlineForeign(builder, plan.impl(), args));
}

Plan CompileVjp(const Plan& plan) {
  const Plan::Impl& impl = plan.impl();
  std::call_once(impl.vjp_once, [&] { impl.vjp = MakeVjp(impl); });
  return Plan(impl.vjp);
}

Plan CompileJvp(const Plan& plan) {
  const auto recipe = [function = plan.impl().callable.recipe(), count = std::ssize(plan.inputs()),
                       sources = DifferentiablePositions(plan.inputs()),
                       wanted = DifferentiablePositions(plan.outputs())](Builder& builder,
                                                                         const Values& args) {
    const Values all = Jvp(builder, function, Values(args.begin(), args.begin() + count),
                           Spread(std::span(args).subspan(count), sources, count));
    const int64_t output_count = std::ssize(all) / 2;
    Values results(all.begin(), all.begin() + output_count);
    for (const int position : wanted) results.push_back(all[output_count + position]);
    return results;
  };
  return Plan(std::make_shared<Plan::Impl>(
      plan.impl().session, WithDerivatives(plan.inputs(), "tangent/", plan.inputs()),
      WithDerivatives(plan.outputs(), "tangent/", plan.outputs()), recipe));
}

Symbol WithPullback(const Symbol& output, const std::vector<Symbol>& inputs, GraphFunction pullback) {
  const auto rule = [recipe = Trace::RecipeOf(std::move(pullback))](Backward& backward) {
    Values args = {backward.cotangent(), backward.output()};
    args.insert(args.end(), backward.inputs().begin(), backward.inputs().end());
    const Values cotangents = recipe(args.front().builder(), args);
    Require(cotangents.size() == backward.inputs().size(), "the pullback gives ", cotangents.size(),
            " cotangents for ", backward.inputs().size(), " inputs");
    for (int i = 0; i < std::ssize(cotangents); ++i) backward.Add(i, cotangents[i]);
  };
  Trace& trace = Trace::Of(output);
  Symbol marked =
      trace.SymbolsOf(trace.builder().WithGradient(trace.ValuesOf(inputs), {trace.ValueOf(output)}, rule))
          .front();
  if (trace.listener() != nullptr) trace.listener()->OnAlias(output, marked);
  return marked;
}

void DifferentiableTraits<Tensor>::MoveAlong(Tensor& value, const Tensor& tangent) {
  if (!value.has_value() || !tangent.has_value() || value.dtype() != tangent.dtype() ||
      value.shape() != tangent.shape()) {
    throw StatusError(Invalid("a ", value.dtype(), value.shape(), " tensor cannot move along a ",
                              tangent.dtype(), tangent.shape(), " one"));
  }
  Tensor sum =
      value.is_exclusive() ? value : internal::ValueOrThrow(Tensor::Zeros(value.dtype(), value.shape()));
  const absl::Status added = Dispatch<kDifferentiable>(value.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<kIsHalf<T>, float, T>;
    std::transform(value.data<T>(), value.data<T>() + value.size(), tangent.data<T>(), sum.mutable_data<T>(),
                   [](T a, T b) { return T(static_cast<Wide>(a) + static_cast<Wide>(b)); });
  });
  if (!added.ok()) throw StatusError(added);
  value = std::move(sum);
}

}  // namespace runnel
