// Measuring and reporting for `runnel bench`.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "runnel/extend/function_ref.h"

namespace runnel::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Timing {
  double load_seconds = 0;
  double first_run_seconds = 0;
  double median_seconds = 0;  // Of the runs after the first.
  double p99_seconds = 0;
  double runs_per_second = 0;  // Of all callers together.
  int64_t runs = 0;
  std::optional<int64_t> elements;  // In one pass over a pipeline.
};

// Calls `run` once, and then again for `seconds`, at least once, from each of `callers` threads. Loading is
// taken to end with this call.
absl::StatusOr<Timing> TimeRuns(const Stopwatch& loading, double seconds, FunctionRef<absl::Status()> run,
                                int64_t callers = 1);

absl::Status PrintTiming(const Timing& timing, bool json);

}  // namespace runnel::cli
