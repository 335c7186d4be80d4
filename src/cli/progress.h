#pragma once

#include <cstdint>
#include <string_view>

#include "cli/timing.h"

namespace runnel::cli {

// A bar on the standard error stream, if that is a terminal that nothing else is printing to.
class Progress {
 public:
  // `total` is negative when it is not known. `is_quiet` says that the work prints nothing as it goes.
  // `is_forwarded` says that MPI's launcher relays the streams, of which only the output is then a terminal.
  Progress(int64_t total, bool is_quiet, bool is_forwarded = false);
  ~Progress() { Clear(); }

  void Advance(int64_t elements = 1);
  // `share` of the work is done, or an unknown one if it is negative.
  void Show(int64_t done, double share, std::string_view unit);
  void Clear();

 private:
  const int64_t total_;
  const bool is_shown_;
  const Stopwatch watch_;
  int64_t done_ = 0;
  double drawn_at_ = 0;
};

}  // namespace runnel::cli
