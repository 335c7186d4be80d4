#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "absl/status/statusor.h"
#include "runnel/options.h"

namespace runnel {

// How often a waiting thread looks at its deadline.
inline constexpr std::chrono::microseconds kInterruptionPoll{200};

// CANCELLED or DEADLINE_EXCEEDED once the run should stop.
inline absl::Status InterruptionOf(const RunOptions& run) {
  if (run.cancel != nullptr && run.cancel->load(std::memory_order_relaxed)) {
    return absl::CancelledError("the run was cancelled");
  }
  if (run.deadline && std::chrono::steady_clock::now() >= *run.deadline) {
    return absl::DeadlineExceededError("the run passed its deadline");
  }
  return absl::OkStatus();
}

// For a lock that may be held for long, as while a table is filled.
inline absl::StatusOr<std::unique_lock<std::mutex>> LockUnlessInterrupted(std::mutex& mutex,
                                                                          const RunOptions& run) {
  if (run.cancel == nullptr && !run.deadline) return std::unique_lock(mutex);
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock()) {
    if (absl::Status status = InterruptionOf(run); !status.ok()) return status;
    std::this_thread::sleep_for(kInterruptionPoll);
  }
  return lock;
}

}  // namespace runnel
