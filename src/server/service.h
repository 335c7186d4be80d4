// What both transports and both protocols share.
#pragma once

#include "absl/functional/function_ref.h"
#include "runnel/extend/status.h"
#include "server/metrics.h"
#include "server/repository.h"

namespace runnel::server {

struct Service {
  Service(const Settings& settings, const std::atomic<bool>& stopping)
      : settings(settings), repository(settings, stopping) {}

  // Calls `answer` with the version that the spec names, and counts the request.
  absl::Status Serve(const pb::ModelSpec& spec, Route route, const RunOptions& options,
                     absl::FunctionRef<absl::Status(Servable&, Call&)> answer) {
    const Clock::time_point start = Clock::now();
    const absl::StatusOr<std::shared_ptr<Servable>> servable = repository.Find(spec);
    Call call{options};
    absl::Status status =
        servable.ok() ? Catching([&] { return answer(**servable, call); }) : servable.status();
    // Unknown models have no name there, or else clients could add series without end.
    if (!settings.metrics_path.empty())
      metrics.Record(servable.ok() ? spec.name() : "", route, status.code(), Clock::now() - start,
                     call.runtime);
    return status;
  }

  const Settings& settings;
  Repository repository;
  Metrics metrics;
};

}  // namespace runnel::server
