#include "cli/timing.h"

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "cli/print.h"
#include "cli/status.h"

namespace runnel::cli {
namespace {

struct Caller {
  absl::Status Repeat(const Stopwatch& all, double seconds, FunctionRef<absl::Status()> run) {
    // A uniform sample of the runs, so that millions of them add nothing to the process's peak memory.
    constexpr int64_t kMaxSamples = 10'000;
    std::mt19937_64 random;
    do {
      const Stopwatch one;
      RETURN_IF_ERROR(run());
      const double sample = one.seconds();
      if (++runs <= kMaxSamples) {
        samples.push_back(sample);
      } else if (const uint64_t slot = random() % runs; slot < kMaxSamples) {
        samples[slot] = sample;
      }
    } while (all.seconds() < seconds);
    return absl::OkStatus();
  }

  absl::Status status;
  int64_t runs = 0;
  std::vector<double> samples;
};

}  // namespace

absl::StatusOr<Timing> TimeRuns(const Stopwatch& loading, double seconds, FunctionRef<absl::Status()> run,
                                int64_t callers) {
  Timing timing{.load_seconds = loading.seconds()};
  const Stopwatch first;
  RETURN_IF_ERROR(run());
  timing.first_run_seconds = first.seconds();

  std::vector<Caller> each(callers);
  const Stopwatch all;
  {
    const auto call = [&](int64_t i) { each[i].status = each[i].Repeat(all, seconds, run); };
    std::vector<std::jthread> others;
    for (int64_t i = 1; i < callers; ++i) others.emplace_back(call, i);
    call(0);
  }
  const double elapsed = all.seconds();
  std::vector<double> samples;
  for (const Caller& caller : each) {
    RETURN_IF_ERROR(caller.status);
    timing.runs += caller.runs;
    samples.insert(samples.end(), caller.samples.begin(), caller.samples.end());
  }
  std::sort(samples.begin(), samples.end());
  timing.median_seconds = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
  timing.p99_seconds = samples[samples.size() * 99 / 100];
  timing.runs_per_second = static_cast<double>(timing.runs) / elapsed;
  return timing;
}

absl::Status PrintTiming(const Timing& timing, bool json) {
  if (json) {
    Json json = {{"load_seconds", timing.load_seconds},     {"first_run_seconds", timing.first_run_seconds},
                 {"median_seconds", timing.median_seconds}, {"runs", timing.runs},
                 {"p99_seconds", timing.p99_seconds},       {"runs_per_second", timing.runs_per_second}};
    if (timing.elements) json["elements"] = *timing.elements;
    return PrintJson(json);
  }
  std::vector<std::vector<std::string>> rows = {
      {"load", FormatSeconds(timing.load_seconds)},
      {"first run", FormatSeconds(timing.first_run_seconds)},
      {"median", Cat(FormatSeconds(timing.median_seconds), " over ", timing.runs, " runs")},
      {"99th percentile", FormatSeconds(timing.p99_seconds)},
      {"throughput", Cat(timing.runs_per_second, " runs a second")}};
  if (timing.elements) rows.push_back({"elements", Cat(*timing.elements, " in each run")});
  return PrintLine(FormatTable(rows));
}

}  // namespace runnel::cli
