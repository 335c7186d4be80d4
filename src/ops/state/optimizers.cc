// The Apply ops of TensorFlow's optimizers: dense and sparse, on resources and on references.
//
// A step is one kernel that holds the locks of all its variables, so concurrent steps lose no update. A dense
// step runs its rule as a graph of its own, which fuses. A sparse one, whose rows may repeat, works in place.
#include "ops/state/optimizers.h"

#include <algorithm>
#include <array>

#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "graph/marks.h"
#include "ops/state/optimizer_rules.h"
#include "ops/state/register.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

// Calls a rule with each parameter from `operand(position)`, but a boolean one from `flag`.
template <class... Parameters, class Operand>
void CallRule(void (*rule)(Parameters...), bool flag, const Operand& operand) {
  const auto argument = [&]<class Parameter>(int position) -> Parameter {
    if constexpr (std::is_same_v<Parameter, bool>) {
      return flag;
    } else {
      return operand(position);
    }
  };
  [&]<size_t... kAt>(std::index_sequence<kAt...>) { rule(argument.template operator()<Parameters>(kAt)...); }
  (std::index_sequence_for<Parameters...>());
}

template <class Wanted, class... Parameters>
constexpr int CountParameters(void (* /*rule*/)(Parameters...)) {
  return (int{std::is_same_v<Parameters, Wanted>} + ...);
}

template <auto kOnValues, auto kOnNumbers>
constexpr Optimizer MakeOptimizer(std::string_view name, const char* flag_attr) {
  constexpr int kSlots = CountParameters<double&>(kOnNumbers);
  const auto build = [](Values& operands, bool flag) {
    CallRule(kOnValues, flag, [&](int position) -> Value& { return operands[position]; });
  };
  const auto run = [](SlotBlocks& blocks, int64_t count, double* settings, bool flag) {
    for (int64_t i = 0; i < count; ++i) {
      CallRule(kOnNumbers, flag, [&](int position) -> double& {
        return position <= kSlots ? blocks[position][i] : settings[position - kSlots - 1];
      });
    }
  };
  return {name, flag_attr, kSlots, CountParameters<double>(kOnNumbers) - 1, build, run};
}

#define RUNNEL_OPTIMIZER(Name, flag_attr) \
  MakeOptimizer<optimizer_rules::Name<Value>, optimizer_rules::Name<double>>(#Name, flag_attr)
constexpr Optimizer kOptimizers[] = {
    RUNNEL_OPTIMIZER(AdaMax, nullptr),
    RUNNEL_OPTIMIZER(Adadelta, nullptr),
    RUNNEL_OPTIMIZER(Adagrad, "update_slots"),
    RUNNEL_OPTIMIZER(AdagradDA, nullptr),
    RUNNEL_OPTIMIZER(AdagradV2, "update_slots"),
    RUNNEL_OPTIMIZER(Adam, "use_nesterov"),
    RUNNEL_OPTIMIZER(AdamWithAmsgrad, nullptr),
    RUNNEL_OPTIMIZER(AddSign, nullptr),
    RUNNEL_OPTIMIZER(CenteredRMSProp, nullptr),
    RUNNEL_OPTIMIZER(Ftrl, "multiply_linear_by_lr"),
    RUNNEL_OPTIMIZER(FtrlV2, "multiply_linear_by_lr"),
    RUNNEL_OPTIMIZER(GradientDescent, nullptr),
    RUNNEL_OPTIMIZER(KerasMomentum, "use_nesterov"),
    RUNNEL_OPTIMIZER(Momentum, "use_nesterov"),
    RUNNEL_OPTIMIZER(PowerSign, nullptr),
    RUNNEL_OPTIMIZER(ProximalAdagrad, nullptr),
    RUNNEL_OPTIMIZER(ProximalGradientDescent, nullptr),
    RUNNEL_OPTIMIZER(RMSProp, nullptr),
};
#undef RUNNEL_OPTIMIZER

constexpr DTypeSet kTrainable = kFloating | kHalves;

template <class T>
using Wide = std::conditional_t<kIsHalf<T>, float, T>;

absl::Status Load(const Tensor& tensor, int64_t start, int64_t count, double* block) {
  return Dispatch<kTrainable>(tensor.dtype(), [&]<class T>() {
    std::transform(tensor.data<T>() + start, tensor.data<T>() + start + count, block,
                   [](T x) { return static_cast<Wide<T>>(x); });
  });
}

absl::Status Store(const double* block, int64_t start, int64_t count, Tensor& tensor) {
  return Dispatch<kTrainable>(tensor.dtype(), [&]<class T>() {
    std::transform(block, block + count, tensor.mutable_data<T>() + start,
                   [](double x) { return T(static_cast<Wide<T>>(x)); });
  });
}

// From the slots' values, the gradient and the settings to the slots' new values.
Values BuildStep(const Optimizer& optimizer, bool flag, Values operands) {
  const DType dtype = operands.front().dtype();
  for (Value& operand : operands) operand = Cast(operand, kHalves.contains(dtype) ? DType::kFloat32 : dtype);
  optimizer.build(operands, flag);
  operands.resize(optimizer.slots);
  for (Value& slot : operands) slot = Cast(slot, dtype);
  return operands;
}

std::shared_ptr<const Kernel> DenseStep(const Optimizer& optimizer, bool flag, DType dtype) {
  const auto recipe = [&optimizer, flag](Builder& /*builder*/, const Values& operands) {
    return BuildStep(optimizer, flag, operands);
  };
  return std::make_shared<DeferredOp>(Needs{.shapes = true}, std::vector<DType>(optimizer.slots, dtype),
                                      recipe, std::make_shared<Origin>());
}

// Inputs: the slots' handles, the gradient, the settings and, if the step is sparse, the rows' indices.
struct ApplyOptimizer {
  using Slots = std::array<Tensor*, kMaxSlots>;
  const Optimizer* optimizer;
  bool flag;
  bool sparse;
  std::shared_ptr<const Kernel> dense;

  static ApplyOptimizer Parse(NodeSpec& node) {
    const std::string& name = node.String("optimizer");
    const auto* optimizer = std::find_if(std::begin(kOptimizers), std::end(kOptimizers),
                                         [&](const Optimizer& known) { return known.name == name; });
    Require(optimizer != std::end(kOptimizers), "there is no optimizer ", name);
    const int dense_count = optimizer->slots + 1 + optimizer->settings;
    const bool sparse = node.input_count() == dense_count + 1;
    Require(sparse || node.input_count() == dense_count, name, " takes ", dense_count, " inputs");
    for (int i = optimizer->slots; i < dense_count; ++i)
      node.Expect(i, sparse ? kTrainable : kDifferentiable);
    if (sparse) node.Expect(dense_count, kIndices);
    node.NoOutputs();
    const bool flag = node.Bool("flag");
    return {optimizer, flag, sparse,
            sparse ? nullptr : DenseStep(*optimizer, flag, node.dtype(optimizer->slots))};
  }

  absl::Status Run(Context& context, Inputs inputs) const {
    // Locks are taken in the order of the variables' addresses, so that two steps cannot deadlock.
    absl::InlinedVector<std::pair<const Object*, int>, kMaxSlots> order;
    for (int slot = 0; slot < optimizer->slots; ++slot) {
      ASSIGN_OR_RETURN(const Handle* handle, HandleOf(inputs[slot], Variable::kKind));
      for (const auto& earlier : order) {
        if (earlier.first == handle->get())
          return Invalid("inputs ", earlier.second, " and ", slot, " are one variable");
      }
      order.emplace_back(handle->get(), slot);
    }
    std::sort(order.begin(), order.end());
    Slots slots = {};
    return LockAndStep(context, inputs, {order.data(), order.size()}, slots);
  }

  std::optional<Values> Decompose(const Values& inputs) const {
    if (sparse) return std::nullopt;
    const Value grad = inputs[optimizer->slots];
    Values operands = inputs;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (i < optimizer->slots) operands[i] = ReadIfHolds(inputs[i], grad.dtype());
      if (!operands[i] || operands[i].shape() != (i <= optimizer->slots ? grad.shape() : Shape()))
        return std::nullopt;
    }
    const Values next = BuildStep(*optimizer, flag, operands);
    for (int slot = 0; slot < optimizer->slots; ++slot) AssignVariable(inputs[slot], next[slot]);
    return Values();
  }

  absl::Status LockAndStep(Context& context, Inputs inputs,
                           std::span<const std::pair<const Object*, int>> order, Slots& slots) const {
    if (order.empty()) {
      const Inputs operands = inputs.subspan(optimizer->slots);
      RETURN_IF_ERROR(CheckShapes(slots, operands));
      return sparse ? StepRows(operands, slots) : StepWhole(context, operands, slots);
    }
    const int slot = order.front().second;
    return UpdateInPlace(context, inputs[slot], inputs[optimizer->slots].dtype(), [&](Tensor& value) {
      slots[slot] = &value;
      return LockAndStep(context, inputs, order.subspan(1), slots);
    });
  }

  absl::Status CheckShapes(const Slots& slots, Inputs operands) const {
    const Tensor &grad = operands.front(), &indices = operands.back();
    for (const Tensor& setting : operands.subspan(1, optimizer->settings))
      RETURN_IF_ERROR(WithRank(setting.shape(), 0, "each setting of an optimizer").status());
    const Shape& shape = slots[0]->shape();
    for (int slot = 1; slot < optimizer->slots; ++slot) {
      if (slots[slot]->shape() == shape) continue;
      return Invalid("the variable has shape ", shape, ", but input ", slot, " has ", slots[slot]->shape());
    }
    Shape expected = shape;
    if (sparse) {
      RETURN_IF_ERROR(RequireRankAtLeast(shape, 1, "the variable"));
      RETURN_IF_ERROR(WithRank(indices.shape(), 1, "indices").status());
      expected[0] = indices.size();
      for (int64_t i = 0; i < indices.size(); ++i) {
        const int64_t row = IntAt(indices, i);
        if (row < 0 || row >= shape[0]) return Invalid("index ", row, " is not in [0, ", shape[0], ")");
      }
    }
    if (grad.shape() == expected) return absl::OkStatus();
    return Invalid("the gradient must have shape ", expected, ", but has ", grad.shape());
  }

  // The slots change only once all their new values exist.
  absl::Status StepWhole(Context& context, Inputs operands, const Slots& slots) const {
    std::vector<Tensor> inputs, outputs(optimizer->slots);
    for (const Tensor* slot : std::span(slots).first(optimizer->slots)) inputs.push_back(*slot);
    inputs.insert(inputs.end(), operands.begin(), operands.end());
    RunOptions unprofiled = context.run_options();
    unprofiled.profile = nullptr;  // The time is this node's.
    Context inner(context.environment(), unprofiled);
    RETURN_IF_ERROR(dense->Run(inner, inputs, outputs));
    for (int slot = 0; slot < optimizer->slots; ++slot) *slots[slot] = std::move(outputs[slot]);
    return absl::OkStatus();
  }

  absl::Status StepRows(Inputs operands, const Slots& slots) const {
    const Tensor &grad = operands.front(), &indices = operands.back();
    absl::InlinedVector<double, 8> settings(optimizer->settings);
    for (int i = 0; i < optimizer->settings; ++i) settings[i] = RealAt(operands[i + 1], 0);
    const int64_t rows = indices.size();
    const int64_t width = rows == 0 ? 0 : grad.size() / rows;
    SlotBlocks blocks;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t target = IntAt(indices, row) * width;
      for (int64_t at = 0; at < width; at += kSlotBlock) {
        const int64_t count = std::min<int64_t>(kSlotBlock, width - at);
        RETURN_IF_ERROR(Load(grad, row * width + at, count, blocks[optimizer->slots].data()));
        for (int slot = 0; slot < optimizer->slots; ++slot) {
          RETURN_IF_ERROR(Load(*slots[slot], target + at, count, blocks[slot].data()));
        }
        optimizer->run(blocks, count, settings.data(), flag);
        for (int slot = 0; slot < optimizer->slots; ++slot) {
          RETURN_IF_ERROR(Store(blocks[slot].data(), target + at, count, *slots[slot]));
        }
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::span<const Optimizer> Optimizers() { return kOptimizers; }

void RegisterOptimizerOps(OpRegistry& ops) {
  ops.Private<ApplyOptimizer>("ApplyOptimizer", traits::kVariableUpdate);
}

}  // namespace runnel
