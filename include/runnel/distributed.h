// Several processes that MPI started as one job:
//
//   absl::StatusOr<runnel::Job> job = runnel::Job::Join();
//   absl::StatusOr<runnel::Plan> step = runnel::CompileTrainingStep(model, {..., .distributed = true});
//   absl::StatusOr<double> loss = runnel::Train(*step, batches.ShareOfBatches(job->rank(), job->size()));
//
// All ranks must run their collective ops, training steps and the calls below in the same order. If they do
// not, or one of them reports an error or exits, each of those calls fails on every rank from then on, with
// a message that says why.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/options.h"

namespace runnel {

class RUNNEL_API Job {
 public:
  // Loads Runnel's MPI plugin, and starts MPI unless the program has. The process stays in the job until it
  // exits. Without a launcher, the job is this process alone.
  static absl::StatusOr<Job> Join();

  int rank() const { return rank_; }
  int size() const { return size_; }

  // With an error, ends the job. Otherwise waits for every rank. All get the same result.
  absl::Status Agree(const absl::Status& mine, const RunOptions& run = {}) const;

  // For ranks that work apart. Each reports now and then how much it has done, without waiting, and gets the
  // sum of everyone's reports whenever a round of them is complete, or the error that has ended the job.
  absl::StatusOr<std::optional<int64_t>> Report(int64_t done) const;
  // Its last report, which waits for those of all ranks, and gives `on_sum` each sum on the way.
  absl::Status Finish(int64_t done, const std::function<void(int64_t)>& on_sum,
                      const RunOptions& run = {}) const;

 private:
  Job(int rank, int size) : rank_(rank), size_(size) {}

  int rank_;
  int size_;
};

}  // namespace runnel
