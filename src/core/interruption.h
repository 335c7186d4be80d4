#pragma once

#include "absl/status/status.h"
#include "runnel/options.h"

namespace runnel {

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

}  // namespace runnel
