#include "cli/stopping.h"

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

namespace runnel::cli {
namespace {

std::atomic<bool> interrupted{false};

template <bool kJson>
void ExitPastDeadline(int /*signal*/) {
  constexpr std::string_view kLine =
      kJson ? "{\"error\": {\"code\": \"DEADLINE_EXCEEDED\", \"message\": \"the run passed its deadline\"}}\n"
            : "runnel: the run passed its deadline\n";
  [[maybe_unused]] const ssize_t written =
      write(kJson ? STDOUT_FILENO : STDERR_FILENO, kLine.data(), kLine.size());
  _exit(1);
}

}  // namespace

void CancelOnInterrupt(RunOptions& run) {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigaction(SIGINT, &action, nullptr);
  run.cancel = &interrupted;
}

void StopAfter(double seconds, bool json, RunOptions& run) {
  using std::chrono::microseconds;
  constexpr int64_t kSecond = 1'000'000;
  const auto limit = std::chrono::duration_cast<microseconds>(std::chrono::duration<double>(seconds));
  run.deadline = std::chrono::steady_clock::now() + limit;
  std::signal(SIGALRM, json ? ExitPastDeadline<true> : ExitPastDeadline<false>);
  const itimerval alarm{.it_value = {limit.count() / kSecond + 1, limit.count() % kSecond}};
  setitimer(ITIMER_REAL, &alarm, nullptr);
}

}  // namespace runnel::cli
