#include "devices/cpu/dense/tasks.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <atomic>
#include <utility>
#include <vector>

#include "core/shapes.h"
#include "core/status.h"

namespace runnel::cpu::dense {

namespace {

// While one lives, this thread takes subnormal numbers as zero, as TensorFlow's do. Trained networks have
// such weights in their dead channels, and many processors multiply them a hundred times more slowly.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(Mode()) { SetMode(saved_ | kFlush); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { SetMode(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // For results, and for operands.
  static uint64_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t /*mode*/) {}
#endif

  const uint64_t saved_;
};

}  // namespace

int ThreadsFor(const Context& context, double flops) {
  constexpr double kFlopsEach = 250e3;  // A few microseconds, which repay handing work to a warm thread.
  if (flops < 2 * kFlopsEach) return 1;
  return static_cast<int>(std::min<double>(context.threads(), flops / kFlopsEach));
}

absl::Status RunTasks(const Context& context, int threads, int64_t count, FunctionRef<void(int64_t)> body) {
  if (threads == 1 || count == 1) {
    const FlushSubnormals flush;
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
      const FlushSubnormals flush;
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
