#include "runtime/callable.h"

#include <algorithm>

#include "core/exhaustion.h"
#include "core/shapes.h"
#include "runtime/program.h"

namespace runnel {
namespace {

constexpr size_t kMostPlans = 12;
// Shapes that a general plan has served this many times in a row get a plan of their own.
constexpr int kRepeatsWorthAPlan = 16;

struct Planned final : Kernel {
  Planned(const Graph& graph, bool parallel) : program(graph, parallel), result_count(graph.results.size()) {}
  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    return program.Run(context, inputs, outputs);
  }

  const Program program;
  const size_t result_count;
};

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

}  // namespace

struct Callable::Entry {
  std::vector<TensorType> types;
  std::shared_ptr<const Kernel> plan;
  int64_t epoch = 0;
  std::vector<TensorType> last_served;
  int repeats = 0;
};

Callable::Callable(std::shared_ptr<Session> session, Recipe recipe)
    : session_(std::move(session)), recipe_(std::move(recipe)) {}

Callable::~Callable() = default;

absl::StatusOr<std::shared_ptr<const Graph>> Callable::Build(std::span<const TensorType> types,
                                                             Context& context) const {
  return BuildGraph(context, types, recipe_, {.optimize = session_->environment().options().optimize});
}

absl::StatusOr<std::shared_ptr<const Kernel>> Callable::PlanFor(std::span<const Tensor> args,
                                                                Context& context) const {
  Environment& environment = session_->environment();
  std::lock_guard lock(mutex_);
  const auto find = [&](const auto& related) {
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& entry) { return AllHave(args, entry.types, related); });
    if (found == entries_.end()) return false;
    std::rotate(entries_.begin(), found, found + 1);
    return true;
  };
  const auto add = [&](std::vector<TensorType> types) {
    if (entries_.size() == kMostPlans) entries_.pop_back();
    entries_.insert(entries_.begin(), {.types = std::move(types)});
  };

  if (find(std::equal_to<Shape>())) {
    // These very shapes have a plan.
  } else if (find(Refines)) {
    Entry& general = entries_.front();
    if (!AllHave(args, general.last_served, std::equal_to<Shape>())) {
      general.last_served = TypesOf(args);
      general.repeats = 0;
    }
    if (environment.options().optimize && ++general.repeats == kRepeatsWorthAPlan) add(TypesOf(args));
  } else {
    // The new plan leaves open only the sizes that have been seen to change.
    std::vector<TensorType> types = TypesOf(args);
    for (size_t i = 0; i < types.size(); ++i) {
      if (!environment.options().optimize) types[i].shape = Shape::OfRank(types[i].shape.rank());
      for (const Entry& entry : entries_) {
        if (AllHave(args, entry.types, SameRank))
          types[i].shape = Relax(types[i].shape, entry.types[i].shape);
      }
    }
    add(std::move(types));
  }

  // Planning can itself end a belief about a variable, and then starts over.
  Entry& entry = entries_.front();
  while (entry.plan == nullptr || entry.epoch != environment.state().epoch()) {
    // The stale plan holds packed weights that the new one can share.
    const std::shared_ptr<const Kernel> stale = std::move(entry.plan);
    entry.epoch = environment.state().epoch();
    ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph, Build(entry.types, context));
    ASSIGN_OR_RETURN(graph, session_->Place(*graph, context));
    entry.plan = std::make_shared<Planned>(*graph, context.threads() > 1);
  }
  return entry.plan;
}

absl::StatusOr<std::vector<Tensor>> Callable::Run(std::span<const Tensor> args,
                                                  const RunOptions& options) const {
  return CatchingBadAlloc([&]() -> absl::StatusOr<std::vector<Tensor>> {
    Context context(session_->environment(), options);
    ASSIGN_OR_RETURN(const std::shared_ptr<const Kernel> plan, PlanFor(args, context));
    absl::InlinedVector<Tensor, 4> inputs(args.begin(), args.end());
    std::vector<Tensor> outputs(static_cast<const Planned&>(*plan).result_count);
    RETURN_IF_ERROR(plan->Run(context, {inputs.data(), inputs.size()}, outputs));
    return outputs;
  });
}

}  // namespace runnel
