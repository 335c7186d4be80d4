#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "cli/status.h"

namespace runnel::cli {

Progress::Progress(int64_t total, bool is_quiet, bool is_forwarded)
    : total_(total),
      is_shown_(isatty(is_forwarded ? STDOUT_FILENO : STDERR_FILENO) != 0 &&
                (is_quiet || isatty(STDOUT_FILENO) == 0)) {}

void Progress::Advance(int64_t elements) {
  if (!is_shown_) return;
  done_ += elements;
  Show(done_, total_ > 0 ? static_cast<double>(done_) / static_cast<double>(total_) : -1, "elements");
}

void Progress::Show(int64_t done, double share, std::string_view unit) {
  constexpr double kInterval = 0.1;
  constexpr int64_t kWidth = 30;
  if (!is_shown_) return;
  const double now = watch_.seconds();
  if (now < drawn_at_ + kInterval) return;
  drawn_at_ = now;
  std::string line = Cat(done, total_ > 0 ? Cat(" of ", total_) : "", ' ', unit, ", ",
                         static_cast<int64_t>(static_cast<double>(done) / now), " a second");
  if (share > 0) {
    share = std::min(share, 1.0);
    const auto filled = static_cast<size_t>(share * kWidth);
    const int64_t left = std::lround(now / share - now);
    line = Cat('[', std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ", line, ", ", left / 60,
               left % 60 < 10 ? ":0" : ":", left % 60, " left");
  }
  std::fputs(Cat("\r", line, "\033[K").c_str(), stderr);
}

void Progress::Clear() {
  if (std::exchange(drawn_at_, 0) > 0) std::fputs("\r\033[K", stderr);
}

}  // namespace runnel::cli
