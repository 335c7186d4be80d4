// What a kernel may use while it runs.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/function_ref.h"
#include "runnel/options.h"
#include "runnel/tensor.h"

namespace runnel {

class Environment;
class Kernel;
struct Graph;

// One run's view of its session. Cheap to copy, and safe to share among the run's threads.
class RUNNEL_API Context {
 public:
  explicit Context(Environment& environment, const RunOptions& run = {})
      : environment_(&environment), run_(run) {}

  // Memory within the session's budget, or RESOURCE_EXHAUSTED. Allocate leaves numbers unset.
  absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape) const;
  absl::StatusOr<Tensor> Zeros(DType dtype, Shape shape) const;

  // Calls body(begin, end) on disjoint ranges that cover [0, count), in parallel when the work repays it.
  // `nanoseconds_each` is a rough cost of one index.
  void ParallelFor(int64_t count, double nanoseconds_each, FunctionRef<void(int64_t, int64_t)> body) const;
  // Calls body(task) for each task in [0, count), on up to threads() threads, however small the work is.
  void ParallelTasks(int64_t count, FunctionRef<void(int64_t)> body) const;
  int threads() const;

  // CANCELLED or DEADLINE_EXCEEDED once the run should stop. Any loop without a small bound polls it.
  absl::Status CheckInterrupt() const {
    return run_.cancel == nullptr && !run_.deadline ? absl::OkStatus() : Poll();
  }

  // Optimises a graph, places it on the session's devices and plans it. Keep the result: this is slow.
  absl::StatusOr<std::shared_ptr<const Kernel>> Compile(const Graph& graph) const;

  // The session's files, state and threads. Its definition is Runnel's own, and not open to plugins.
  Environment& environment() const { return *environment_; }
  const RunOptions& run_options() const { return run_; }

 private:
  absl::Status Poll() const;

  Environment* environment_;
  RunOptions run_;
};

}  // namespace runnel
