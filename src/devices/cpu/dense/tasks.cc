#include "devices/cpu/dense/tasks.h"

#include <atomic>
#include <vector>

#include "core/shapes.h"
#include "core/status.h"

namespace runnel::cpu::dense {

int ThreadsFor(const Context& context, double flops) {
  constexpr double kFlopsEach = 250e3;  // A few microseconds, which repay handing work to a warm thread.
  if (flops < 2 * kFlopsEach) return 1;
  return static_cast<int>(std::min<double>(context.threads(), flops / kFlopsEach));
}

absl::Status RunTasks(const Context& context, int threads, int64_t count, FunctionRef<void(int64_t)> body) {
  if (threads == 1 || count == 1) {
    for (int64_t task = 0; task < count; ++task) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      body(task);
    }
    return absl::OkStatus();
  }
  absl::Status interruption;
  std::atomic<bool> interrupted = false;
  context.ParallelTasks(count, [&](int64_t task) {
    if (absl::Status status = context.CheckInterrupt(); status.ok()) {
      body(task);
    } else if (!interrupted.exchange(true)) {
      interruption = std::move(status);
    }
  });
  return interruption;
}

absl::Status RunTasks(const Context& context, int threads, int64_t count, int64_t floats,
                      FunctionRef<void(int64_t, float*)> body) {
  constexpr int64_t kLineFloats = 16;
  const int64_t slots = threads == 1 ? 1 : std::min<int64_t>(context.threads(), count);
  const int64_t stride = MultiplyDims(CeilDiv(floats, kLineFloats), kLineFloats);
  ASSIGN_OR_RETURN(Tensor scratch, context.Allocate(DType::kFloat32, {slots, stride}));
  float* const memory = scratch.mutable_data<float>();
  if (slots == 1) return RunTasks(context, 1, count, [&](int64_t task) { body(task, memory); });
  std::vector<std::atomic<bool>> lent(slots);
  return RunTasks(context, threads, count, [&](int64_t task) {
    // Neighbouring tasks run on one thread, which thus keeps to the memory that it has in its cache.
    int64_t slot = task * slots / count;
    while (lent[slot].exchange(true, std::memory_order_acquire)) slot = (slot + 1) % slots;
    body(task, memory + slot * stride);
    lent[slot].store(false, std::memory_order_release);
  });
}

}  // namespace runnel::cpu::dense
