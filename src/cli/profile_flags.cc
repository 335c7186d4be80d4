#include "cli/profile_flags.h"

#include <cmath>

#include "cli/print.h"
#include "cli/status.h"
#include "cli/timing.h"
#include "runnel/profile.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

std::string Rounded(double value) { return Cat(std::round(value * 10) / 10); }

absl::Status PrintProfile(const std::vector<Profile::Row>& rows, int64_t runs, bool json) {
  double total = 0;
  for (const Profile::Row& row : rows) total += row.seconds;
  std::vector<std::vector<std::string>> table = {
      {"time", "share", "calls", "GFLOP/s", "GB/s", "kernel", "node"}};
  for (const Profile::Row& row : rows) {
    const double seconds = row.seconds / static_cast<double>(runs);
    const double nanoseconds = std::max(row.seconds * 1e9, 1.0);
    if (json) {
      RETURN_IF_ERROR(PrintJson({{"node", row.node},
                                 {"kernel", row.kernel},
                                 {"calls", row.calls / runs},
                                 {"seconds", seconds},
                                 {"gflops", row.flops / nanoseconds},
                                 {"gigabytes_per_second", row.bytes / nanoseconds}}));
    } else {
      table.push_back({FormatSeconds(seconds), Rounded(100 * row.seconds / total) + "%",
                       Cat(row.calls / runs), row.flops > 0 ? Rounded(row.flops / nanoseconds) : "",
                       Rounded(row.bytes / nanoseconds), row.kernel, row.node});
    }
  }
  return json ? absl::OkStatus() : PrintLine(Cat("\nIn each run:\n", FormatTable(table)));
}

}  // namespace

void ProfileFlags::Declare(Usage& usage) {
  usage.flags.push_back({"--profile", "", "Also print each kernel's time, GFLOP/s and GB/s", &print});
  usage.flags.push_back({"--trace", "FILE", "Write a trace of the kernels that Perfetto opens", &trace_path});
}

absl::Status ProfileFlags::Report(const Settings& settings, double seconds,
                                  FunctionRef<absl::Status(const RunOptions&)> run) const {
  if (!print && trace_path.empty()) return absl::OkStatus();
  constexpr int64_t kEnoughRuns = 100;
  Profile profile;
  RunOptions options = settings.run;
  options.profile = &profile;
  const Stopwatch all;
  int64_t runs = 0;
  do {
    RETURN_IF_ERROR(run(options));
  } while (++runs < kEnoughRuns && all.seconds() < seconds);
  if (!trace_path.empty()) RETURN_IF_ERROR(profile.WriteTrace(trace_path));
  return print ? PrintProfile(profile.rows(), runs, settings.json) : absl::OkStatus();
}

}  // namespace runnel::cli
