#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "core/plan_cache.h"
#include "executor/session.h"
#include "graph/builder.h"

namespace runnel {

// A recipe and the plans made from it: one for any shapes of given ranks, and a few for shapes that repeat.
// Planning happens at the first run that needs it, and again when the session's epoch has changed.
// Any number of threads may run one.
class Callable {
 public:
  Callable(std::shared_ptr<Session> session, Recipe recipe);
  ~Callable();

  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> args, const RunOptions& options = {}) const;
  // Makes a plan for these types now, and keeps it for good.
  absl::Status Prepare(const std::vector<TensorType>& types, Context& context) const;

  const Recipe& recipe() const { return recipe_; }
  // The recipe's core graph for these types, before it is optimised; Session::Place takes it further.
  absl::StatusOr<std::shared_ptr<const Graph>> Build(std::span<const TensorType> types,
                                                     Context& context) const;

 private:
  struct Planned;
  using Types = std::vector<TensorType>;
  using PlanPtr = std::shared_ptr<const Planned>;

  absl::StatusOr<PlanPtr> PlanFor(std::span<const Tensor> args, Context& context) const;
  absl::StatusOr<PlanPtr> PlanForTypes(const Types& types, Context& context) const;
  Types TypesToPlan(std::span<const Tensor> args) const;

  const std::shared_ptr<Session> session_;
  const Recipe recipe_;
  mutable PlanCache<Types, Planned> plans_;
  mutable std::atomic<bool> is_specializing_ = false;
};

}  // namespace runnel
