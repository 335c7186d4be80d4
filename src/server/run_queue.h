// Where requests wait for one version of a model, and are joined into batches.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runnel/model.h"
#include "server/settings.h"

namespace runnel::server {

using Tensors = std::vector<Tensor>;

// It has no threads: each request runs on its caller's, and the first of a batch runs the others too. So an
// idle model starts at once, and only requests that would wait anyway are joined.
class RunQueue {
 public:
  explicit RunQueue(const QueueSettings& settings) : settings_(settings) {}

  // Like plan.RunInOrder. `may_join` says that running the plan has no effects.
  absl::StatusOr<Tensors> Run(const Plan& plan, bool may_join, Tensors feeds, const RunOptions& options);

 private:
  struct Job;
  using Batch = std::vector<std::shared_ptr<Job>>;

  absl::Status Wait(const std::shared_ptr<Job>& job, std::unique_lock<std::mutex>& lock,
                    const RunOptions& options);
  Batch TakeBatch(std::shared_ptr<Job> first);
  // Gives each job's outputs.
  absl::StatusOr<std::vector<Tensors>> RunBatch(const Batch& batch, const RunOptions& options) const;
  absl::StatusOr<Tensors> Lead(const std::shared_ptr<Job>& job, std::unique_lock<std::mutex>& lock,
                               const RunOptions& options);

  const QueueSettings settings_;
  std::mutex mutex_;
  int64_t running_ = 0;
  std::list<std::shared_ptr<Job>> waiting_;
};

}  // namespace runnel::server
