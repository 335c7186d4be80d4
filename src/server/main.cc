// runnel-server. docs/server.md is its manual.
#include <sys/resource.h>

#include <csignal>

#include "server/listener.h"
#include "server/log.h"

namespace runnel::server {
namespace {

std::atomic<bool> stopping = false;

void SetUpProcess() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { stopping = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // A second signal ends it at once.
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  // The usual soft limit is below --max_connections.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

absl::Status ListenUntilStopped(Service& service, Watchdog& watchdog,
                                std::vector<std::unique_ptr<Listener>>& listeners) {
  const Settings& settings = service.settings;
  if (settings.grpc_port != 0 || !settings.grpc_socket_path.empty()) {
    RUNNEL_ASSIGN_OR_RETURN(auto listener, ListenForGrpc(service, watchdog));
    listeners.push_back(std::move(listener));
    if (settings.grpc_port != 0) Log("gRPC is at ", settings.host, ':', settings.grpc_port);
  }
  if (settings.rest_port != 0) {
    RUNNEL_ASSIGN_OR_RETURN(auto listener, ListenForHttp(service, watchdog));
    listeners.push_back(std::move(listener));
    Log("REST is at ", settings.host, ':', settings.rest_port);
  }
  while (!stopping) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  Log("finishing the requests that have begun");
  return absl::OkStatus();
}

absl::Status Main(int argc, char** argv) {
  RUNNEL_ASSIGN_OR_RETURN(const Settings settings, ParseFlags(argc, argv));
  SetUpProcess();
  Service service(settings, stopping);
  RUNNEL_RETURN_IF_ERROR(service.repository.Start());

  Watchdog watchdog;
  std::vector<std::unique_ptr<Listener>> listeners;
  absl::Status status = ListenUntilStopped(service, watchdog, listeners);
  constexpr std::chrono::seconds kDrainTime(30);
  std::vector<std::jthread> draining;
  draining.reserve(listeners.size());
  for (const std::unique_ptr<Listener>& listener : listeners)
    draining.emplace_back(&Listener::Drain, listener.get(), Clock::now() + kDrainTime);
  return status;
}

}  // namespace
}  // namespace runnel::server

int main(int argc, char** argv) {
  const absl::Status status = runnel::server::Main(argc, argv);
  if (!status.ok()) runnel::server::Log(status.message());
  return status.ok() ? 0 : 1;
}
