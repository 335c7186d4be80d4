#include "cli/stopping.h"

#include <fcntl.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

namespace runnel::cli {
namespace {

std::atomic<bool> interrupted{false};
std::atomic<bool> is_pipe_closed{false};

template <bool kJson>
void ExitPastDeadline(int /*signal*/) {
  constexpr std::string_view kLine =
      kJson ? "{\"error\": {\"code\": \"DEADLINE_EXCEEDED\", \"message\": \"the run passed its deadline\"}}\n"
            : "runnel: the run passed its deadline\n";
  [[maybe_unused]] const ssize_t written =
      write(kJson ? STDOUT_FILENO : STDERR_FILENO, kLine.data(), kLine.size());
  _exit(1);
}

void Cancel(int number) {
  constexpr unsigned kGraceSeconds = 5;
  interrupted = true;
  if (number == SIGPIPE) is_pipe_closed = true;
  if (number == SIGINT) return;
  std::signal(SIGALRM, SIG_DFL);
  alarm(kGraceSeconds);
}

}  // namespace

void CancelOnSignals(RunOptions& run) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction action {};
    // As under nohup.
    if (number != SIGINT && sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      continue;
    action.sa_handler = Cancel;
    action.sa_flags = number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0;
    sigaction(number, &action, nullptr);
  }
  // A limit on the size of files is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  run.cancel = &interrupted;
}

void EndIfPipeClosed() {
  if (!is_pipe_closed) return;
  std::signal(SIGPIPE, SIG_DFL);
  std::raise(SIGPIPE);
}

void HoldClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // It gets the lowest free number, and is opened the wrong way round.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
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
