#include "devices/cpu/dense/tasks.h"

#include <atomic>
#include <utility>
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

absl::Status RunTasks(const Context& context, int threads, int64_t count, int64_t scratch_floats,
                      FunctionRef<void(int64_t, Scratch)> body) {
  constexpr int64_t kLineFloats = 16;
  const int64_t slot_count = threads == 1 ? 1 : std::min<int64_t>(context.threads(), count);
  const int64_t stride = MultiplyDims(CeilDiv(scratch_floats, kLineFloats), kLineFloats);
  ASSIGN_OR_RETURN(Tensor storage, context.Allocate(DType::kFloat32, {slot_count, stride}));
  float* const memory = storage.mutable_data<float>();
  if (slot_count == 1)
    return RunTasks(context, 1, count, [&](int64_t task) { body(task, {memory, task - 1}); });

  struct alignas(kLineFloats * sizeof(float)) Slot {
    std::atomic<bool> lent = false;
    int64_t previous_task = -1;
  };
  std::vector<Slot> slots(slot_count);
  return RunTasks(context, threads, count, [&](int64_t task) {
    // Neighbouring tasks run on one thread, which thus keeps to the memory that it has in its cache.
    int64_t index = task * slot_count / count;
    while (slots[index].lent.exchange(true, std::memory_order_acquire)) index = (index + 1) % slot_count;
    body(task, {memory + index * stride, std::exchange(slots[index].previous_task, task)});
    slots[index].lent.store(false, std::memory_order_release);
  });
}

}  // namespace runnel::cpu::dense
