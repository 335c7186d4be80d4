#include "ops/data/function.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "core/environment.h"
#include "core/interruption.h"
#include "core/shapes.h"

namespace runnel::data {
namespace {

// Shapes that keep changing soon share one plan, so these are only reached by changing ranks or variables.
constexpr size_t kMaxExactPlans = 16;
constexpr size_t kMaxJoined = 8;

BuildOptions OptionsOf(const Context& context) {
  return {.optimize = context.environment().options().optimize};
}

bool IsPure(const Graph& graph) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(),
                     [](const Node& node) { return node.effect <= Effect::kChecks; });
}

// Whether the graph only picks among its arguments, as the maps that flatten a structure do.
bool OnlyPicks(const Graph& graph) { return static_cast<int>(graph.nodes.size()) == graph.arg_count; }

}  // namespace

struct Function::Plan {
  bool Fits(std::span<const Tensor> args) const {
    return std::equal(args.begin(), args.end(), types.begin(), types.end(),
                      [](const Tensor& arg, const TensorType& type) {
                        return arg.dtype() == type.dtype && Refines(arg.shape(), type.shape);
                      });
  }

  std::vector<TensorType> types;
  bool on_block = false;
  int64_t epoch = 0;
  bool pure = false;
  std::vector<Edge> results;
  std::shared_ptr<const Kernel> kernel;  // Null when the results are arguments.
  std::atomic<const Plan*> next{nullptr};
};

Function::Function(Recipe recipe, const StateUse& state_use)
    : recipe_(std::move(recipe)), state_use_(state_use), may_take_blocks_(true) {}
Function::Function(Native native) : native_(std::move(native)), may_take_blocks_(false) {}
Function::~Function() = default;

absl::Status Function::Call(Context& context, std::span<const Tensor> args, std::span<const Tensor> captured,
                            Element& out) const {
  if (!native_) return Run(context, args, captured, false, out);
  try {
    ASSIGN_OR_RETURN(out, native_(args));
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return absl::UnknownError(Cat("the function threw an exception: ", error.what()));
  } catch (...) {
    return absl::UnknownError("the function threw an exception");
  }
}

bool Function::CallOnBlock(Context& context, const Element& block, std::span<const Tensor> captured,
                           Element& out) const {
  return may_take_blocks() && Run(context, block, captured, true, out).ok();
}

bool Function::known_pure() const {
  const Plan* plan = first_plan_.load(std::memory_order_acquire);
  if (plan == nullptr) return false;
  for (; plan != nullptr; plan = plan->next.load(std::memory_order_acquire)) {
    if (!plan->pure) return false;
  }
  return true;
}

absl::Status Function::Run(Context& context, std::span<const Tensor> args, std::span<const Tensor> captured,
                           bool on_block, Element& out) const {
  absl::InlinedVector<Tensor, 4> inputs(args.begin(), args.end());
  for (const Tensor& value : captured) inputs.push_back(value);
  ASSIGN_OR_RETURN(const Plan* plan, PlanFor(context, inputs, on_block, args.size()));
  out.clear();
  out.resize(plan->results.size());
  if (plan->kernel) return plan->kernel->Run(context, inputs, out);
  for (size_t i = 0; i < out.size(); ++i) out[i] = inputs[plan->results[i].node];
  return absl::OkStatus();
}

absl::StatusOr<const Function::Plan*> Function::PlanFor(Context& context, std::span<const Tensor> args,
                                                        bool on_block, size_t components) const {
  const int64_t epoch = context.environment().state().epoch();
  const auto find = [&] {
    const Plan* plan = first_plan_.load(std::memory_order_acquire);
    while (plan != nullptr && !(plan->on_block == on_block && plan->epoch == epoch && plan->Fits(args))) {
      plan = plan->next.load(std::memory_order_acquire);
    }
    return plan;
  };
  if (const Plan* plan = find()) return plan;
  ASSIGN_OR_RETURN(const auto lock, LockUnlessInterrupted(mutex_, context.run_options()));
  if (const Plan* plan = find()) return plan;

  auto plan = std::make_unique<Plan>();
  plan->on_block = on_block;
  plan->epoch = epoch;
  for (const Tensor& arg : args) plan->types.push_back({arg.dtype(), arg.shape()});
  // A size that has changed once is left open.
  for (const std::unique_ptr<Plan>& earlier : plans_) {
    if (earlier->on_block != on_block || earlier->types.size() != args.size()) continue;
    for (size_t i = 0; i < args.size(); ++i) {
      Shape& shape = plan->types[i].shape;
      const Shape& other = earlier->types[i].shape;
      if (shape.rank() == other.rank() || plans_.size() >= kMaxExactPlans) shape = Relax(shape, other);
    }
  }
  if (absl::Status status = Compile(context, *plan, components); !status.ok()) {
    if (on_block && context.CheckInterrupt().ok()) may_take_blocks_ = false;
    return status;
  }
  if (on_block) has_taken_block_ = true;
  (plans_.empty() ? first_plan_ : plans_.back()->next).store(plan.get(), std::memory_order_release);
  return plans_.emplace_back(std::move(plan)).get();
}

absl::Status Function::Compile(Context& context, Plan& plan, size_t components) const {
  std::vector<TensorType> row_types = plan.types;
  for (size_t i = 0; plan.on_block && i < components; ++i) {
    if (!plan.types[i].shape.has_rank()) return Unimplemented("the rows have changing ranks");
    plan.types[i].shape[0] = Shape::kUnknown;
    row_types[i].shape = SubShape(row_types[i].shape, 1);
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph,
                   BuildGraph(context, row_types, recipe_, OptionsOf(context)));
  if (plan.on_block) {
    const Recipe on_block = [&](Builder& builder, const Values& args) {
      return BuildOnBlock(builder, *graph, args, components);
    };
    ASSIGN_OR_RETURN(graph, BuildGraph(context, plan.types, on_block, OptionsOf(context)));
  }
  plan.pure = IsPure(*graph);
  plan.results = graph->results;
  if (OnlyPicks(*graph)) return absl::OkStatus();
  ASSIGN_OR_RETURN(plan.kernel, context.Compile(*graph));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TensorType>> Function::ResultTypes(Context& context, std::vector<TensorType> args,
                                                              std::span<const Tensor> captured,
                                                              bool* is_pure) const {
  if (native_) return Unimplemented("a C++ function has no graph");
  for (const Tensor& value : captured) args.push_back({value.dtype(), value.shape()});
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, BuildGraph(context, args, recipe_, {}));
  if (is_pure != nullptr) *is_pure = IsPure(*graph);
  std::vector<TensorType> types;
  for (Edge result : graph->results) types.push_back(graph->type(result));
  return types;
}

std::shared_ptr<const Function> Function::Renamed(const std::string& name) const {
  if (native_) return nullptr;
  const auto recipe = [inner = recipe_, origin = std::make_shared<const Origin>(Origin{name, ""})](
                          Builder& builder, const Values& args) {
    const Builder::OriginScope scope(builder, origin);
    return inner(builder, args);
  };
  return std::make_shared<Function>(recipe, state_use_);
}

std::shared_ptr<const Function> Function::After(const std::shared_ptr<const Function>& earlier,
                                                size_t captured, bool is_predicate) const {
  if (native_ || earlier->native_ || earlier.get() == this) return nullptr;
  std::lock_guard lock(mutex_);
  for (const auto& [first, joined] : joined_) {
    if (first == earlier) return joined;
  }
  if (joined_.size() == kMaxJoined) return nullptr;
  Recipe recipe = [=, first = earlier->recipe_, second = recipe_](Builder& builder, const Values& args) {
    Require(args.size() > captured, "the function has no element to work on");
    const auto own_captured = args.end() - static_cast<ptrdiff_t>(captured);
    Values element = first(builder, Values(args.begin(), own_captured));
    Require(!element.empty(), "a map must give at least one component");
    Values inputs = element;
    inputs.insert(inputs.end(), own_captured, args.end());
    Values results = second(builder, inputs);
    if (is_predicate) {
      Require(results.size() == 1, "a predicate must give one value, not ", results.size());
      element.push_back(results[0]);
      return element;
    }
    // A component that is dropped must still fail where it would have.
    for (Value value : element) builder.KeepErrors(value);
    return results;
  };
  const StateUse use{.has_seeds = is_sequential() || earlier->is_sequential()};
  return joined_.emplace_back(earlier, std::make_shared<Function>(std::move(recipe), use)).second;
}

absl::Status RequireScalarResult(std::span<const Tensor> results, DType dtype, std::string_view what) {
  if (results.size() != 1) return Invalid(what, " must give one value, not ", results.size());
  if (results[0].dtype() == dtype && results[0].rank() == 0) return absl::OkStatus();
  return Invalid(what, " must give a scalar of dtype ", dtype, ", not ", results[0].dtype(),
                 results[0].shape());
}

absl::StatusOr<Tensor> Closure::CallForScalar(Context& context, std::span<const Tensor> args, DType dtype,
                                              std::string_view what) const {
  Element results;
  RETURN_IF_ERROR(Call(context, args, results));
  RETURN_IF_ERROR(RequireScalarResult(results, dtype, what));
  return std::move(results[0]);
}

}  // namespace runnel::data
