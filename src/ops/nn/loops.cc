#include "ops/nn/loops.h"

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

}  // namespace runnel
