#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "runtime/session.h"

namespace runnel {

// A recipe and the plans made from it: one for any shapes of given ranks, and a few for shapes that repeat.
// Planning happens at the first run that needs it, and again when a belief about a variable has ended.
// Any number of threads may run one.
class Callable {
 public:
  Callable(std::shared_ptr<Session> session, Recipe recipe);
  ~Callable();

  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> args, const RunOptions& options = {}) const;

  const Recipe& recipe() const { return recipe_; }
  // The recipe's core graph for these types, before it is optimised; Session::Place takes it further.
  absl::StatusOr<std::shared_ptr<const Graph>> Build(std::span<const TensorType> types,
                                                     Context& context) const;

 private:
  struct Entry;
  absl::StatusOr<std::shared_ptr<const Kernel>> PlanFor(std::span<const Tensor> args, Context& context) const;

  const std::shared_ptr<Session> session_;
  const Recipe recipe_;
  mutable std::mutex mutex_;
  mutable std::vector<Entry> entries_;  // The most recently used first.
};

}  // namespace runnel
