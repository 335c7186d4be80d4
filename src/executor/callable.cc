#include "executor/callable.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "core/shapes.h"
#include "core/status.h"
#include "executor/program.h"

namespace runnel {
namespace {

constexpr size_t kMostPlans = 12;
// Shapes that a general plan has served this many times in a row get a plan of their own.
constexpr int kRepeatsWorthAPlan = 16;

using Clock = std::chrono::steady_clock;

template <class Relation>
bool AllHave(std::span<const Tensor> args, const std::vector<TensorType>& types, const Relation& related) {
  return std::equal(args.begin(), args.end(), types.begin(), types.end(),
                    [&](const Tensor& arg, const TensorType& type) {
                      return arg.dtype() == type.dtype && related(arg.shape(), type.shape);
                    });
}

bool SameRank(const Shape& a, const Shape& b) { return a.rank() == b.rank(); }

std::vector<TensorType> TypesOf(std::span<const Tensor> args) {
  std::vector<TensorType> types;
  for (const Tensor& arg : args) types.push_back({arg.dtype(), arg.shape()});
  return types;
}

size_t HashOfShapes(std::span<const Tensor> args) {
  size_t hash = 0;
  for (const Tensor& arg : args) {
    for (const int64_t size : arg.shape()) hash = absl::Hash<std::pair<size_t, int64_t>>()({hash, size});
  }
  return hash;
}

// Whether nothing could tell that the graph has run.
bool LeavesNoTrace(const Graph& graph) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
    if (node.bodies.empty()) {
      return node.effect <= Effect::kChecks || node.op.traits().repeatable;
    }
    return std::all_of(node.bodies.begin(), node.bodies.end(),
                       [](const auto& body) { return LeavesNoTrace(*body); });
  });
}

}  // namespace

struct Callable::Planned {
  Planned(const Graph& placed, bool parallel)
      : program(placed, parallel), result_count(placed.results.size()) {}

  // True once for each run of kRepeatsWorthAPlan calls with the same shapes.
  bool CountRepeat(std::span<const Tensor> args) const {
    const size_t shapes = HashOfShapes(args);
    if (last_shapes.exchange(shapes, std::memory_order_relaxed) != shapes) repeats = 0;
    return ++repeats % kRepeatsWorthAPlan == 0;
  }

  const Program program;
  const size_t result_count;
  int64_t epoch = 0;
  bool leaves_no_trace = false;
  Clock::duration planning_time{};
  mutable std::atomic<size_t> last_shapes = 0;
  mutable std::atomic<int64_t> repeats = 0;
};

Callable::Callable(std::shared_ptr<Session> session, Recipe recipe)
    : session_(std::move(session)), recipe_(std::move(recipe)), plans_(kMostPlans) {}

Callable::~Callable() = default;

absl::StatusOr<std::shared_ptr<const Graph>> Callable::Build(std::span<const TensorType> types,
                                                             Context& context) const {
  return BuildGraph(context, types, recipe_, {.optimize = session_->environment().options().optimize});
}

absl::StatusOr<Callable::PlanPtr> Callable::PlanForTypes(const Types& types, Context& context) const {
  const auto is_current = [&](const Planned& plan) {
    return plan.epoch == context.environment().state().epoch();
  };
  const auto build = [&]() -> absl::StatusOr<PlanPtr> {
    // Planning may find that a variable treated as constant is assigned. That invalidates the plan, so plan
    // again.
    for (std::shared_ptr<Planned> plan;;) {
      const Clock::time_point start = Clock::now();
      const int64_t epoch = context.environment().state().epoch();
      ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, Build(types, context));
      ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> placed, session_->Place(graph, context));
      plan = std::make_shared<Planned>(*placed, context.environment().threads().count() > 1);
      plan->epoch = epoch;
      plan->leaves_no_trace = LeavesNoTrace(*graph);
      plan->planning_time = Clock::now() - start;
      if (is_current(*plan)) return PlanPtr(std::move(plan));
    }
  };
  return plans_.FindOrBuild(types, context.run_options(), build, is_current);
}

// Those of an outdated plan that took such arguments. Otherwise only the sizes that have been seen to change
// are left open.
Callable::Types Callable::TypesToPlan(std::span<const Tensor> args) const {
  const std::vector<Types> known = plans_.Keys();
  for (const Types& types : known) {
    if (AllHave(args, types, Refines)) return types;
  }
  Types types = TypesOf(args);
  for (size_t i = 0; i < types.size(); ++i) {
    if (!session_->environment().options().optimize) types[i].shape = Shape::OfRank(types[i].shape.rank());
    for (const Types& earlier : known) {
      if (AllHave(args, earlier, SameRank)) types[i].shape = Relax(types[i].shape, earlier[i].shape);
    }
  }
  return types;
}

absl::StatusOr<Callable::PlanPtr> Callable::PlanFor(std::span<const Tensor> args, Context& context) const {
  const int64_t epoch = context.environment().state().epoch();
  const auto find = [&](const auto& related) {
    return plans_.Find([&](const Types& types, const Planned& plan) {
      return plan.epoch == epoch && AllHave(args, types, related);
    });
  };
  if (PlanPtr exact = find(std::equal_to<Shape>())) return exact;
  PlanPtr general = find(Refines);
  if (general == nullptr) return PlanForTypes(TypesToPlan(args), context);
  if (!context.environment().options().optimize || !general->CountRepeat(args)) return general;

  // A plan of their own is only a little faster, so it is worth no deadline, no wait and no error.
  constexpr int kMargin = 10;
  const std::optional<Clock::time_point>& deadline = context.run_options().deadline;
  if (deadline && *deadline - Clock::now() < kMargin * general->planning_time) return general;
  if (is_specializing_.exchange(true)) return general;
  const absl::Cleanup done = [&] { is_specializing_ = false; };
  return PlanForTypes(TypesOf(args), context).value_or(general);
}

absl::Status Callable::Prepare(const Types& types, Context& context) const {
  ASSIGN_OR_RETURN(const PlanPtr plan, PlanForTypes(types, context));
  plans_.Pin(types);
  if (!plan->leaves_no_trace) return absl::OkStatus();

  // A run on zeros packs the weights and fills the pool of memory. Zeros may be no valid input, or never end
  // a loop, so its errors do not count, and its time is bounded.
  constexpr std::chrono::seconds kLongestTrial{10};
  std::vector<Tensor> inputs, outputs(plan->result_count);
  for (TensorType type : types) {
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      if (!Known(type.shape[axis])) type.shape[axis] = 1;
    }
    ASSIGN_OR_RETURN(inputs.emplace_back(), context.Zeros(type.dtype, type.shape));
  }
  RunOptions bounded = context.run_options();
  bounded.deadline =
      std::min(bounded.deadline.value_or(Clock::time_point::max()), Clock::now() + kLongestTrial);
  bounded.profile = nullptr;
  Context trial(context.environment(), bounded);
  plan->program.Run(trial, inputs, outputs).IgnoreError();
  return context.CheckInterrupt();
}

absl::StatusOr<std::vector<Tensor>> Callable::Run(std::span<const Tensor> args,
                                                  const RunOptions& options) const {
  return Catching([&]() -> absl::StatusOr<std::vector<Tensor>> {
    Context context(session_->environment(), options);
    ASSIGN_OR_RETURN(const PlanPtr plan, PlanFor(args, context));
    absl::InlinedVector<Tensor, 4> inputs(args.begin(), args.end());
    std::vector<Tensor> outputs(plan->result_count);
    RETURN_IF_ERROR(plan->program.Run(context, {inputs.data(), inputs.size()}, outputs));
    return outputs;
  });
}

}  // namespace runnel
