#pragma once

#include <mutex>

#include "runnel/extend/context.h"

namespace runnel {

// Context::ParallelFor for a body that can fail. Returns one of its errors.
inline absl::Status TryParallelFor(Context& context, int64_t count, double nanoseconds_each,
                                   FunctionRef<absl::Status(int64_t, int64_t)> body) {
  std::mutex mutex;
  absl::Status status;
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    const absl::Status result = body(begin, end);
    const std::lock_guard lock(mutex);
    status.Update(result);
  });
  return status;
}

}  // namespace runnel
