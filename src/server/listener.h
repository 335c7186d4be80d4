// The two transports.
#pragma once

#include <memory>

#include "server/service.h"
#include "server/watchdog.h"

namespace runnel::server {

// Takes requests until it is drained, which must come before it is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
  // Takes no more, and waits for those that have begun. At the deadline it cancels them.
  virtual void Drain(Clock::time_point deadline) = 0;
};

absl::StatusOr<std::unique_ptr<Listener>> ListenForHttp(Service& service, Watchdog& watchdog);
absl::StatusOr<std::unique_ptr<Listener>> ListenForGrpc(Service& service, Watchdog& watchdog);

}  // namespace runnel::server
