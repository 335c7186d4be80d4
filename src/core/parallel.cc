#include "core/parallel.h"

#include <mutex>

namespace runnel {

absl::Status TryParallelFor(Context& context, int64_t count, double nanoseconds_each,
                            FunctionRef<absl::Status(int64_t, int64_t)> body) {
  if (count == 1) return body(0, count);
  std::mutex mutex;
  absl::Status error;
  int64_t error_at = count;
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    absl::Status status = body(begin, end);
    if (status.ok()) return;
    std::lock_guard lock(mutex);
    if (begin > error_at) return;
    error_at = begin;
    error = std::move(status);
  });
  return error;
}

}  // namespace runnel
