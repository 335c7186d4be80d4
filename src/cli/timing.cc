#include "cli/timing.h"

#include <algorithm>
#include <random>
#include <vector>

#include "cli/print.h"
#include "core/status.h"

namespace runnel::cli {

absl::StatusOr<Timing> TimeRuns(const Stopwatch& loading, double seconds, FunctionRef<absl::Status()> run) {
  Timing timing{.load_seconds = loading.seconds()};
  const Stopwatch first;
  RETURN_IF_ERROR(run());
  timing.first_run_seconds = first.seconds();

  // A uniform sample of the runs, so that millions of them add nothing to the process's peak memory.
  constexpr int64_t kMaxSamples = 10'000;
  std::vector<double> samples;
  std::mt19937_64 random;
  const Stopwatch all;
  do {
    const Stopwatch one;
    RETURN_IF_ERROR(run());
    const double sample = one.seconds();
    if (++timing.runs <= kMaxSamples) {
      samples.push_back(sample);
    } else if (const uint64_t slot = random() % timing.runs; slot < kMaxSamples) {
      samples[slot] = sample;
    }
  } while (all.seconds() < seconds);
  std::sort(samples.begin(), samples.end());
  timing.median_seconds = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
  return timing;
}

absl::Status PrintTiming(const Timing& timing, bool json) {
  if (json) {
    return PrintLine(Cat(R"({"load_seconds": )", timing.load_seconds, R"(, "first_run_seconds": )",
                         timing.first_run_seconds, R"(, "median_seconds": )", timing.median_seconds,
                         R"(, "runs": )", timing.runs,
                         timing.elements ? Cat(R"(, "elements": )", *timing.elements) : "", "}"));
  }
  std::vector<std::vector<std::string>> rows = {
      {"load", FormatSeconds(timing.load_seconds)},
      {"first run", FormatSeconds(timing.first_run_seconds)},
      {"median", Cat(FormatSeconds(timing.median_seconds), " over ", timing.runs, " runs")}};
  if (timing.elements) rows.push_back({"elements", Cat(*timing.elements, " in each run")});
  return PrintLine(FormatTable(rows));
}

}  // namespace runnel::cli
