#include <dlfcn.h>

#include <algorithm>

#include "core/status.h"
#include "distributed/communicator.h"
#include "executor/plugins.h"
#include "runnel/distributed.h"

namespace runnel {
namespace {

constexpr std::string_view kReportTask = "report its progress";

// A report's low bit says that it is the rank's last.
int64_t SumOfReports(const Communicator::Numbers& reports) {
  int64_t sum = 0;
  for (const int64_t report : reports) sum += report / 2;
  return sum;
}

absl::Status JoinOnce() {
  const std::string path = LibraryFolder() + "librunnel-mpi.so";
  // Open MPI loads parts of itself that need its symbols.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  auto* start = library == nullptr
                    ? nullptr
                    : reinterpret_cast<StartTransport*>(dlsym(library, "runnel_start_transport"));
  if (start == nullptr) {
    return FailedPrecondition(
        "cannot load the MPI plugin, which is built when MPI is installed (libopenmpi-dev): ", dlerror());
  }
  absl::StatusOr<Transport*> transport;
  start(transport);
  return transport.ok() ? Communicator::OfProcess().Join(**transport) : transport.status();
}

}  // namespace

absl::StatusOr<Job> Job::Join() {
  static const absl::Status& joined = *new absl::Status(JoinOnce());
  RETURN_IF_ERROR(joined);
  return Job(Communicator::OfProcess().rank(), Communicator::OfProcess().size());
}

absl::Status Job::Agree(const absl::Status& mine, const RunOptions& run) const {
  Communicator& ranks = Communicator::OfProcess();
  const auto lock = ranks.Lock();
  return mine.ok() ? ranks.Handshake(run, "wait for the others", 0).status() : ranks.Fail(run, mine);
}

absl::StatusOr<std::optional<int64_t>> Job::Report(int64_t done) const {
  Communicator& ranks = Communicator::OfProcess();
  const auto lock = ranks.Lock();
  ASSIGN_OR_RETURN(const std::optional<Communicator::Numbers> reports,
                   ranks.TryHandshake(kReportTask, 2 * done));
  return reports ? std::optional(SumOfReports(*reports)) : std::nullopt;
}

absl::Status Job::Finish(int64_t done, const std::function<void(int64_t)>& on_sum,
                         const RunOptions& run) const {
  Communicator& ranks = Communicator::OfProcess();
  const auto lock = ranks.Lock();
  for (;;) {
    ASSIGN_OR_RETURN(const Communicator::Numbers reports, ranks.Handshake(run, kReportTask, 2 * done + 1));
    on_sum(SumOfReports(reports));
    if (std::all_of(reports.begin(), reports.end(), [](int64_t report) { return report % 2 == 1; }))
      return absl::OkStatus();
  }
}

}  // namespace runnel
