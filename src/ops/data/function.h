// The functions that stages call: graphs, planned for the types that really arrive, or C++ callables.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "ops/data/element.h"

namespace runnel::data {

// What a function does with the session's state, besides reading it.
struct StateUse {
  bool draws = false;                // It has stateful random ops,
  bool has_seeds = false;            // whose streams are meant to repeat.
  bool makes_seeded_stages = false;  // Such as a shuffle.
  bool writes = false;               // To a variable, a table or an iterator.
  bool names_variables = false;      // Other than those that it captures.
};

// Thread-safe, and for one session. Its arguments are an element's components and then the captured values.
class Function {
 public:
  using Native = std::function<absl::StatusOr<Element>(std::span<const Tensor>)>;

  explicit Function(Recipe recipe, const StateUse& state_use = {});
  explicit Function(Native native);
  ~Function();

  absl::Status Call(Context& context, std::span<const Tensor> args, std::span<const Tensor> captured,
                    Element& out) const;
  // The same for every row of a block at once. False when that would not be the same, or a row fails.
  bool CallOnBlock(Context& context, const Element& block, std::span<const Tensor> captured,
                   Element& out) const;
  bool may_take_blocks() const { return may_take_blocks_.load(std::memory_order_relaxed); }
  bool has_taken_block() const { return has_taken_block_.load(std::memory_order_relaxed); }
  // Whether calls so far show that it touches no state, so that their order does not matter.
  bool known_pure() const;

  const StateUse& state_use() const { return state_use_; }
  // Whether calls must come one at a time and in order, for their results to repeat from run to run.
  bool is_sequential() const { return state_use_.has_seeds || state_use_.writes; }
  // The same graph, with its nodes under that name. Null for a C++ callable.
  std::shared_ptr<const Function> Renamed(const std::string& name) const;

  // An error for a C++ callable. Sets `is_pure`, if it is given.
  absl::StatusOr<std::vector<TensorType>> ResultTypes(Context& context, std::vector<TensorType> args,
                                                      std::span<const Tensor> captured,
                                                      bool* is_pure = nullptr) const;

  // One graph that calls `earlier` and then this, on the captured values of both, the last `captured` its
  // own. For a predicate, the results are the element and then the verdict. Null when they cannot be joined.
  std::shared_ptr<const Function> After(const std::shared_ptr<const Function>& earlier, size_t captured,
                                        bool is_predicate) const;

 private:
  struct Plan;
  absl::StatusOr<const Plan*> PlanFor(Context& context, std::span<const Tensor> args, bool on_block,
                                      size_t components) const;
  absl::Status Compile(Context& context, Plan& plan, size_t components) const;
  absl::Status Run(Context& context, std::span<const Tensor> args, std::span<const Tensor> captured,
                   bool on_block, Element& out) const;

  const Recipe recipe_;
  const Native native_;
  const StateUse state_use_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Plan>> plans_;
  mutable std::atomic<const Plan*> first_plan_{nullptr};  // A list that only grows, read without the lock.
  mutable std::atomic<bool> may_take_blocks_;
  mutable std::atomic<bool> has_taken_block_{false};
  mutable std::vector<std::pair<std::shared_ptr<const Function>, std::shared_ptr<const Function>>> joined_;
};

// A function with its captured values.
struct Closure {
  std::shared_ptr<const Function> function;
  Element captured;

  absl::Status Call(Context& context, std::span<const Tensor> args, Element& out) const {
    return function->Call(context, args, captured, out);
  }
  // For a function that must give one scalar of that dtype. `what` names it in the error.
  absl::StatusOr<Tensor> CallForScalar(Context& context, std::span<const Tensor> args, DType dtype,
                                       std::string_view what) const;
};

absl::Status RequireScalarResult(std::span<const Tensor> results, DType dtype, std::string_view what);

// Rebuilds `graph` so that its first `components` arguments, and its results, have a leading axis of rows.
// Throws UNIMPLEMENTED if a node has no such form.
Values BuildOnBlock(Builder& builder, const Graph& graph, const Values& args, size_t components);

}  // namespace runnel::data
