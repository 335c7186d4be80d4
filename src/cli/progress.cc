#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/status.h"

namespace runnel::cli {

Progress::Progress(int64_t total, bool is_quiet, bool is_forwarded)
    : total_(total),
      is_shown_(isatty(is_forwarded ? STDOUT_FILENO : STDERR_FILENO) != 0 &&
                (is_quiet || isatty(STDOUT_FILENO) == 0)) {}

void Progress::Advance(int64_t elements) {
  constexpr double kInterval = 0.1;
  constexpr int64_t kWidth = 30;
  if (!is_shown_) return;
  done_ += elements;
  const double now = watch_.seconds();
  if (now < drawn_at_ + kInterval) return;
  drawn_at_ = now;
  std::string line = Cat(done_);
  if (total_ > 0) {
    const double share = std::min(1.0, static_cast<double>(done_) / static_cast<double>(total_));
    const auto filled = static_cast<size_t>(share * kWidth);
    line = Cat('[', std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ", done_, " of ", total_);
  }
  const auto rate = static_cast<int64_t>(static_cast<double>(done_) / now);
  std::fputs(Cat("\r", line, " elements, ", rate, " a second\033[K").c_str(), stderr);
}

void Progress::Clear() {
  if (std::exchange(drawn_at_, 0) > 0) std::fputs("\r\033[K", stderr);
}

}  // namespace runnel::cli
