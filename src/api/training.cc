// A training step, as one graph: the model, the loss, its gradient and the optimizer's updates.
#include "runnel/training.h"

#include <algorithm>
#include <map>
#include <set>

#include "api/model_impl.h"
#include "api/plan_impl.h"
#include "api/trace.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "core/variable.h"
#include "formats/suggest.h"
#include "ops/state/optimizer_rules.h"
#include "passes/gradient/gradient.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

// Those that are asked for and that the request reads, each once.
absl::StatusOr<std::vector<TensorInfo>> ChooseVariables(const Model& model,
                                                        const std::vector<std::string>& names,
                                                        const Survey& survey) {
  std::vector<TensorInfo> chosen = names.empty() ? TrainableVariables(model) : std::vector<TensorInfo>();
  const std::vector<TensorInfo> all = model.Describe().variables;
  for (const std::string& name : names) {
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const TensorInfo& other) { return other.name == name; });
    if (found == all.end()) return NotFound("there is no variable ", name, " among ", ListTensors(all));
    if (!(kFloating | kHalves).contains(found->dtype))
      return Invalid(found->ToString(), " cannot be trained");
    chosen.push_back(*found);
  }
  std::set<std::string> unclaimed;
  for (const int position : survey.nodes) {
    if (const auto variable = VariableNode::From(model.impl()->source()->proto().node(position)))
      unclaimed.insert(variable->name);
  }
  std::vector<TensorInfo> read;
  for (const TensorInfo& variable : chosen) {
    if (unclaimed.erase(variable.name) > 0) read.push_back(variable);
  }
  if (read.empty()) return Invalid("the request reads no variable to train");
  return read;
}

// A variable's handle and those of its optimizer's state.
struct Trained {
  Tensor variable;
  std::vector<Tensor> moments;
  Tensor steps;  // Only for Adam.
};

DType WideDType(DType dtype) { return kHalves.contains(dtype) ? DType::kFloat32 : dtype; }

absl::StatusOr<Trained> PrepareToTrain(const TensorInfo& info, const std::variant<Sgd, Adam>& optimizer,
                                       Context& context) {
  State& state = context.environment().state();
  const std::shared_ptr<Variable> variable = Variable::Named(state, info.name, info.dtype, info.shape);
  ASSIGN_OR_RETURN(const Tensor value, variable->Read());
  const auto slot = [&](std::string_view role, DType dtype, const Shape& shape) -> absl::StatusOr<Tensor> {
    // No graph's variable has a space in its name.
    const std::shared_ptr<Variable> held = Variable::Named(state, Cat(role, " of ", info.name), dtype, shape);
    if (!held->initialized()) {
      ASSIGN_OR_RETURN(Tensor zeros, context.Zeros(dtype, shape));
      RETURN_IF_ERROR(held->Assign(std::move(zeros)));
    }
    return ResourceTensor(held);
  };
  Trained trained{.variable = ResourceTensor(variable)};
  std::vector<std::string_view> roles;
  if (std::holds_alternative<Adam>(optimizer)) {
    roles = {"first moment", "second moment"};
    ASSIGN_OR_RETURN(trained.steps, slot("steps", DType::kFloat64, {}));
  } else if (std::get<Sgd>(optimizer).momentum != 0) {
    roles = {"velocity"};
  }
  for (const std::string_view role : roles) {
    ASSIGN_OR_RETURN(trained.moments.emplace_back(), slot(role, WideDType(info.dtype), value.shape()));
  }
  return trained;
}

// Each row once, with the sum of its updates.
Cotangent::Rows Distinct(const std::vector<Cotangent::Rows>& updates) {
  Values indices;
  Values values;
  for (const Cotangent::Rows& update : updates) {
    indices.push_back(Cast(update.indices, DType::kInt64));
    values.push_back(update.values);
  }
  Builder& builder = values.front().builder();
  const Values unique = builder.Lower("Unique", {Concat(indices, 0)});
  return {unique[0],
          builder.Lower("UnsortedSegmentSum", {Concat(values, 0), unique[1], DimOf(unique[0], 0)})[0]};
}

// `slots` are the variable and its moments.
void ApplyFormula(const Sgd& sgd, const Trained& /*trained*/, Values& slots, Value gradient) {
  const Value rate = ScalarLike(gradient, sgd.learning_rate);
  if (slots.size() == 1) return optimizer_rules::GradientDescent(slots[0], gradient, rate);
  optimizer_rules::KerasMomentum(slots[0], slots[1], gradient, rate, ScalarLike(gradient, sgd.momentum),
                                 false);
}

void ApplyFormula(const Adam& adam, const Trained& trained, Values& slots, Value gradient) {
  const Value counter = gradient.builder().Const(trained.steps);
  const Value steps = ReadVariable(counter, DType::kFloat64) + 1;
  AssignVariable(counter, steps);
  const auto power = [&](double beta) { return Cast(Pow(ScalarLike(steps, beta), steps), gradient.dtype()); };
  const auto scalar = [&](double number) { return ScalarLike(gradient, number); };
  optimizer_rules::Adam(slots[0], slots[1], slots[2], gradient, power(adam.beta1), power(adam.beta2),
                        scalar(adam.learning_rate), scalar(adam.beta1), scalar(adam.beta2),
                        scalar(adam.epsilon), false);
}

// A gradient without indices is dense.
Cotangent::Rows GradientOf(Value value, const Cotangent& cotangent) {
  Cotangent::Rows gradient =
      cotangent.dense ? Cotangent::Rows{{}, cotangent.Dense(value)} : Distinct(cotangent.rows);
  gradient.values = Cast(gradient.values, WideDType(value.dtype()));
  return gradient;
}

// Makes the loss and the gradients those of all the ranks' batches together.
void AverageOverRanks(Value batch_size, Value& loss, std::map<size_t, Cotangent::Rows>& gradients) {
  Builder& builder = loss.builder();
  Values dense = {batch_size, loss};
  for (const auto& [variable, gradient] : gradients) {
    if (!gradient.indices) dense.push_back(gradient.values);
  }
  const Values means = builder.AddHost("MeanOverRanks", dense);
  auto mean = means.begin();
  loss = *mean++;
  for (auto& [variable, gradient] : gradients) {
    if (gradient.indices) {
      const Values all = builder.AddHost("RowsOverRanks", {batch_size, gradient.indices, gradient.values});
      gradient = Distinct({{all[0], all[1]}});
    } else {
      gradient.values = *mean++;
    }
  }
}

void Update(const std::variant<Sgd, Adam>& optimizer, const Trained& trained, Value value,
            const Cotangent::Rows& update) {
  Builder& builder = value.builder();
  const Value rows = update.indices;
  const DType wide = WideDType(value.dtype());
  Values handles = {builder.Const(trained.variable)};
  for (const Tensor& moment : trained.moments) handles.push_back(builder.Const(moment));
  const auto dtype_of = [&](size_t slot) { return slot == 0 ? value.dtype() : wide; };

  Values slots;
  for (const Value handle : handles) {
    const Value whole = ReadVariable(handle, dtype_of(slots.size()));
    slots.push_back(Cast(rows ? Gather(whole, rows) : whole, wide));
  }
  std::visit([&](const auto& settings) { ApplyFormula(settings, trained, slots, update.values); }, optimizer);
  for (size_t i = 0; i < slots.size(); ++i) {
    const Value updated = Cast(slots[i], dtype_of(i));
    if (rows) {
      builder.Lower("ResourceScatterUpdate", {handles[i], rows, updated});
    } else {
      AssignVariable(handles[i], updated);
    }
  }
}

// From the inputs and the labels to the mean loss, followed by the variables' handles.
Recipe LossRecipe(Recipe model, int64_t input_count, const std::optional<GraphFunction>& loss,
                  std::vector<Trained> variables) {
  return [model = std::move(model), input_count, loss = loss ? Trace::RecipeOf(*loss) : Recipe(),
          variables = std::move(variables)](Builder& builder, const Values& args) {
    Values values = model(builder, Values(args.begin(), args.begin() + input_count));
    values.insert(values.end(), args.begin() + input_count, args.end());
    if (loss) values = loss(builder, values);
    Require(values.size() == 1, "the loss must be one tensor, but is ", values.size());
    Require((kFloating | kHalves).contains(values[0].dtype()), "the loss must be floating-point, but is ",
            values[0].dtype());
    Values results = {ReduceAll(ReduceKind::kMean, values[0])};
    for (const Trained& trained : variables) results.push_back(builder.Const(trained.variable));
    return results;
  };
}

}  // namespace

absl::StatusOr<Plan> CompileTrainingStep(const Model& model, const TrainingOptions& options,
                                         const RunOptions& run) {
  return Catching([&]() -> absl::StatusOr<Plan> {
    Model::Impl& impl = *model.impl();
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl.Resolve(options.request));
    RETURN_IF_ERROR(impl.Prepare(resolved, run));
    ASSIGN_OR_RETURN(const std::vector<TensorInfo> chosen,
                     ChooseVariables(model, options.variables, resolved.survey));
    Context context(impl.session()->environment(), run);
    std::vector<Trained> variables;
    for (const TensorInfo& variable : chosen) {
      ASSIGN_OR_RETURN(variables.emplace_back(), PrepareToTrain(variable, options.optimizer, context));
    }

    const Recipe loss =
        LossRecipe(RecipeOf(impl.source(), resolved), std::ssize(resolved.inputs), options.loss, variables);
    const auto step = [loss, variables, optimizer = options.optimizer, distributed = options.distributed](
                          Builder& builder, const Values& args) {
      const Differentiated found =
          VjpOfWatched(builder, loss, args, static_cast<int>(variables.size()),
                       [](const Values& outputs) { return Values{OnesLike(outputs[0])}; });
      std::map<size_t, Cotangent::Rows> gradients;
      for (size_t i = 0; i < variables.size(); ++i) {
        if (!found.cotangents[i].is_zero()) gradients[i] = GradientOf(found.sources[i], found.cotangents[i]);
      }
      Require(!gradients.empty(), "the loss has no gradient by any variable that is trained");
      Value mean_loss = Cast(found.outputs[0], DType::kFloat32);
      if (distributed) {
        Require(!args.empty() && args[0].rank() != 0, "a distributed step's first input must be a batch");
        AverageOverRanks(DimOf(args[0], 0), mean_loss, gradients);
      }
      for (const auto& [i, gradient] : gradients) Update(optimizer, variables[i], found.sources[i], gradient);
      return Values{mean_loss};
    };
    std::vector<TensorInfo> inputs = resolved.inputs;
    inputs.insert(inputs.end(), options.labels.begin(), options.labels.end());
    const TensorInfo output{.name = "loss", .dtype = DType::kFloat32, .shape = {}};
    const auto plan =
        std::make_shared<Plan::Impl>(impl.session(), std::move(inputs), std::vector{output}, step);
    plan->is_distributed = options.distributed;
    for (const TensorInfo& variable : chosen) plan->trained.push_back(variable.name);
    return Plan(plan);
  });
}

}  // namespace runnel
