// Loading that does not slow requests down.
#pragma once

#include <atomic>
#include <functional>

#include "server/servable.h"

namespace runnel::server {

using Loaded = absl::StatusOr<std::shared_ptr<Servable>>;

// Calls `load` on a thread that runs only while a processor is idle. A saturated server would then never
// finish it, so a load that gets almost no time is cancelled, and done again on this thread.
Loaded LoadYielding(const std::atomic<bool>& stopping, const std::function<Loaded(const RunOptions&)>& load);

}  // namespace runnel::server
