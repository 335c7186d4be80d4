#include "ops/nn/loops.h"

#include <algorithm>
#include <mutex>

#include "core/environment.h"

namespace runnel {

absl::Status ParallelEach(Context& context, int64_t count, double nanoseconds_each,
                          FunctionRef<void(int64_t)> body) {
  constexpr double kNanosecondsBetweenPolls = 1e6;
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    double unpolled = 0;
    for (int64_t i = begin; i < end; ++i) {
      body(i);
      unpolled += nanoseconds_each;
      if (unpolled < kNanosecondsBetweenPolls) continue;
      if (!context.CheckInterrupt().ok()) return;
      unpolled = 0;
    }
  });
  return context.CheckInterrupt();
}

absl::Status ParallelRanges(Context& context, int64_t count, double nanoseconds_each,
                            FunctionRef<absl::Status(int64_t, int64_t)> body) {
  std::mutex mutex;
  absl::Status result;
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    const absl::Status status = body(begin, end);
    const std::lock_guard lock(mutex);
    result.Update(status);
  });
  return result;
}

absl::Status CheckScratch(Context& context, double bytes) {
  constexpr double kBeyondAnyBudget = 0x1p62;
  return context.environment().allocator().CheckRoom(static_cast<size_t>(std::min(bytes, kBeyondAnyBudget)));
}

}  // namespace runnel
