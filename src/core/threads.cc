#include "core/threads.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/process_limits.h"
#include "core/subnormals.h"

#if defined(__SANITIZE_THREAD__)
#define RUNNEL_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define RUNNEL_THREAD_SANITIZER
#endif
#endif

#ifdef RUNNEL_THREAD_SANITIZER
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

// Null unless the program has LeakSanitizer.
// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __lsan_ignore_object(const void* object);

namespace runnel {
namespace {

constexpr size_t kCacheLine = 64;

std::atomic<int> fork_generation{0};

// Spins until `done()`, for a bounded time. Returns whether it is done.
template <class Done>
bool SpinUntil(std::chrono::microseconds limit, const Done& done) {
  constexpr int kPausesPerYield = 256;
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int spin = 0; spin < kPausesPerYield; ++spin) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + limit;
    if (now >= deadline) return false;
    std::this_thread::yield();
  }
}

// One thread's share of a loop's tasks. It takes them from the front, and others from the back.
class alignas(kCacheLine) TaskRange {
 public:
  static constexpr int64_t kMaxTasks = INT32_MAX;

  void Set(uint64_t begin, uint64_t end) { range_.store(begin | end << 32, std::memory_order_relaxed); }

  // Negative when none is left.
  int64_t Take(bool from_front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    while (true) {
      const int64_t begin = static_cast<uint32_t>(range), end = static_cast<int64_t>(range >> 32);
      if (begin == end) return -1;
      const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed)) {
        return from_front ? begin : end - 1;
      }
    }
  }

 private:
  std::atomic<uint64_t> range_{0};
};

// A reusable place for one call of Run. The caller never waits for a worker to wake: it takes over the share
// of one that comes late. A thread has the same share of each loop, and so finds in its cache what it wrote
// for the loop before. The atomics also order memory in a way that ThreadSanitizer can see.
class alignas(kCacheLine) ParallelLoop {
 public:
  void SetThreads(int threads) { shares_ = std::vector<TaskRange>(threads); }
  bool Reserve() { return !reserved_.exchange(true, std::memory_order_acquire); }

  void Open(int threads, int64_t tasks, const FunctionRef<void(int64_t)>& body) {
    for (int slot = 0; slot < threads; ++slot) {
      const auto start = [&](int64_t index) { return (tasks * index + threads - 1) / threads; };
      shares_[slot].Set(start(slot), start(slot + 1));
    }
    body_ = &body;
    state_.store(kOpen);
  }

  bool is_open() const { return (state_.load() & kOpen) != 0; }

  void Join(int slot) {
    uint32_t state = state_.load();
    do {
      if ((state & kOpen) == 0) return;
    } while (!state_.compare_exchange_weak(state, state + 1));
    Work(slot);
    if (--state_ == 0) state_.notify_one();
  }

  // The caller's part. Gives up the reservation, and returns the first exception of any task.
  std::exception_ptr Finish() {
    Work(0);
    if (!SpinUntil(std::chrono::milliseconds(1), [&] { return state_.load() == 0; })) {
      for (uint32_t state = state_; state != 0; state = state_) state_.wait(state);
    }
    std::exception_ptr failure = std::exchange(failure_, nullptr);
    if (failure) failed_ = false;
    reserved_.store(false, std::memory_order_release);
    return failure;
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  void Work(int slot) {
    const auto threads = static_cast<int>(shares_.size());
    for (int other = 0; other < threads; ++other) {
      TaskRange& share = shares_[(slot + other) % threads];
      for (int64_t task = share.Take(other == 0); task >= 0; task = share.Take(other == 0)) {
        try {
          (*body_)(task);
        } catch (...) {
          if (!failed_.exchange(true)) failure_ = std::current_exception();
        }
      }
    }
    state_ &= ~kOpen;
  }

  std::atomic<uint32_t> state_{
      0};  // kOpen while tasks may be left, plus the number of helpers that have joined.
  std::atomic<bool> reserved_{false};
  std::atomic<bool> failed_{false};
  const FunctionRef<void(int64_t)>* body_ = nullptr;
  std::vector<TaskRange> shares_;
  std::exception_ptr failure_;
};

// Where callers post loops. A helper is a oneTBB task that stays here between a run's kernels, which come
// microseconds apart, and gives its worker back when none comes for kIdleSpin, or for background work.
struct LoopQueue {
  explicit LoopQueue(int threads) : slots(threads) {
    for (ParallelLoop& loop : loops) loop.SetThreads(threads);
  }

  ParallelLoop* ReserveLoop() {
    const auto found =
        std::find_if(loops.begin(), loops.end(), [](ParallelLoop& loop) { return loop.Reserve(); });
    return found == loops.end() ? nullptr : &*found;
  }

  ParallelLoop* OpenLoop() {
    const auto found =
        std::find_if(loops.begin(), loops.end(), [](const ParallelLoop& loop) { return loop.is_open(); });
    return found == loops.end() ? nullptr : &*found;
  }

  // Counts one more helper, unless there are that many.
  bool AddHelper(int64_t wanted) {
    int present = helpers.load();
    while (present < wanted && !helpers.compare_exchange_weak(present, present + 1)) {
    }
    return present < wanted;
  }

  void Help() {
    constexpr std::chrono::microseconds kIdleSpin{200};
    const auto threads = static_cast<int>(slots.size());
    do {
      int slot = 1;  // The caller has the first.
      while (slots[slot].exchange(true)) slot = slot % (threads - 1) + 1;
      ParallelLoop* loop = nullptr;
      while (SpinUntil(kIdleSpin, [&] { return (loop = OpenLoop()) != nullptr || waiting_background > 0; }) &&
             loop != nullptr) {
        loop->Join(slot);
      }
      slots[slot] = false;
      --helpers;
      // A caller may just have counted on this helper.
    } while (OpenLoop() != nullptr && AddHelper(threads - 1));
  }

  std::array<ParallelLoop, 8> loops;  // With more callers than this at once, no worker is idle.
  std::vector<std::atomic<bool>> slots;
  std::atomic<int> helpers{0};  // Those that are queued too.
  std::atomic<int> waiting_background{0};
};

// Asking for more than the process may have makes oneTBB print a warning.
int WorkersFor(int threads) {
  const size_t allowed = tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  return std::max(static_cast<int>(std::min<size_t>(threads, allowed)) - 1, 1);
}

// oneTBB recycles the memory of tasks out of ThreadSanitizer's sight, so building one must be out of it too.
struct [[maybe_unused]] UnseenAccesses {
#ifdef RUNNEL_THREAD_SANITIZER
  UnseenAccesses() { AnnotateIgnoreWritesBegin(__FILE__, __LINE__); }
  ~UnseenAccesses() { AnnotateIgnoreWritesEnd(__FILE__, __LINE__); }
#endif
};

// All work reaches oneTBB here. It is not instrumented, so the task passes through an atomic that
// ThreadSanitizer can see. Joins use this file's own atomics and locks.
void Enqueue(tbb::task_arena& workers, std::function<void()> task) {
  struct Handover {
    std::function<void()> task;
    std::atomic<bool> sent{false};
  };
  auto handover = std::make_unique<Handover>();
  handover->task = std::move(task);
  handover->sent.store(true, std::memory_order_release);
  // LeakSanitizer cannot see into the queue, and would report a task that is still there at exit.
  if (__lsan_ignore_object != nullptr) __lsan_ignore_object(handover.get());
  const UnseenAccesses unseen{};
  workers.enqueue([received = handover.get()] {
    const std::unique_ptr<Handover> owned(received);
    const FlushSubnormals flush;
    if (owned->sent.load(std::memory_order_acquire)) owned->task();
  });
  static_cast<void>(handover.release());
}

struct BackgroundGate {
  std::mutex mutex;
  std::condition_variable idle;
  int running = 0;
  bool closed = false;
};

}  // namespace

struct Threads::Arena {
  explicit Arena(int count) : queue(std::make_shared<LoopQueue>(count)) {
    // Callers never enter the arena, so all of its slots are for workers.
    if (generation == 0) workers = std::make_shared<tbb::task_arena>(WorkersFor(count), 0);
  }

  // False if there is no memory or no thread for it.
  template <class Task>
  bool Start(Task task) {
    try {
      if (workers) {
        Enqueue(*workers, std::move(task));
      } else {
        std::thread([task = std::move(task)]() mutable {
          const FlushSubnormals flush;
          task();
        }).detach();
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  const int generation = ForkGeneration();
  // In the child of a fork, oneTBB counts on workers that are gone, so each task gets a thread instead.
  std::shared_ptr<tbb::task_arena> workers;
  std::shared_ptr<LoopQueue> queue;
  std::shared_ptr<BackgroundGate> gate = std::make_shared<BackgroundGate>();
};

int ForkGeneration() { return fork_generation.load(std::memory_order_relaxed); }

Threads::Threads(int count)
    : count_(count > 0 ? count
                       : static_cast<int>(std::min<int64_t>(tbb::info::default_concurrency(),
                                                            CgroupLimits::Read().processors))) {
  if (count_ == 1) return;
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
  arena_ = new Arena(count_);
}

Threads::Threads(Threads* shared) : count_(shared->count_) {
  if (count_ == 1) return;
  auto own = std::make_unique<Arena>(*shared->CurrentArena());
  own->gate = std::make_shared<BackgroundGate>();
  arena_ = own.release();
}

Threads::~Threads() {
  StopBackground();
  if (Arena* arena = arena_; arena != nullptr && arena->generation == ForkGeneration()) delete arena;
}

Threads::Arena* Threads::CurrentArena() {
  Arena* arena = arena_.load(std::memory_order_acquire);
  if (arena == nullptr || arena->generation == ForkGeneration()) return arena;
  // The parent's is abandoned: its counts and locks are those of threads that this process lacks.
  auto fresh = std::make_unique<Arena>(count_);
  return arena_.compare_exchange_strong(arena, fresh.get()) ? fresh.release() : arena;
}

void Threads::Run(int64_t tasks, FunctionRef<void(int64_t)> body) {
  Arena* arena = tasks > 1 && tasks <= TaskRange::kMaxTasks ? CurrentArena() : nullptr;
  ParallelLoop* loop = arena != nullptr ? arena->queue->ReserveLoop() : nullptr;
  if (loop == nullptr) {
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  loop->Open(count_, tasks, body);
  while (arena->queue->AddHelper(std::min<int64_t>(tasks, count_) - 1)) {
    if (arena->Start([queue = arena->queue] { queue->Help(); })) continue;
    --arena->queue->helpers;  // The loop is open, so it must be finished, with less help.
    break;
  }
  if (const std::exception_ptr failure = loop->Finish()) std::rethrow_exception(failure);
}

bool Threads::Background(std::function<void()> task) {
  Arena* arena = CurrentArena();
  if (arena == nullptr) return false;
  ++arena->queue->waiting_background;
  const bool is_offered =
      arena->Start([gate = arena->gate, queue = arena->queue, task = std::move(task)]() mutable {
        --queue->waiting_background;
        std::unique_lock lock(gate->mutex);
        if (gate->closed) return;
        ++gate->running;
        lock.unlock();
        std::exchange(task, nullptr)();
        lock.lock();
        if (--gate->running == 0) gate->idle.notify_all();
      });
  if (!is_offered) --arena->queue->waiting_background;
  return is_offered;
}

void Threads::StopBackground() {
  const Arena* arena = arena_;
  if (arena == nullptr || arena->generation != ForkGeneration()) return;
  BackgroundGate& gate = *arena->gate;
  std::unique_lock lock(gate.mutex);
  gate.closed = true;
  gate.idle.wait(lock, [&] { return gate.running == 0; });
}

}  // namespace runnel
