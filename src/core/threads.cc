#include "core/threads.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

namespace runnel {
namespace {

// Tasks are claimed from a counter, so the caller never waits for a worker to wake: one that comes late
// finds nothing left. The atomics also order memory in a way that ThreadSanitizer can see.
struct Job {
  Job(int64_t count, FunctionRef<void(int64_t)> work) : tasks(count), body(work), unfinished(count) {}

  void Work() {
    for (int64_t task = next++; task < tasks; task = next++) {
      try {
        body(task);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      if (--unfinished == 0) unfinished.notify_one();
    }
  }

  void Wait() {
    constexpr int kSpins = 2000;
    int spins = 0;
    for (int64_t left = unfinished; left != 0; left = unfinished) {
      if (++spins < kSpins) {
        std::this_thread::yield();
      } else {
        unfinished.wait(left);
      }
    }
  }

  const int64_t tasks;
  const FunctionRef<void(int64_t)> body;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> unfinished;
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
};

struct BackgroundGate {
  std::mutex mutex;
  std::condition_variable idle;
  int running = 0;
  bool closed = false;
};

}  // namespace

struct Threads::Arena {
  // Callers never enter the arena, so all of its slots are for workers.
  explicit Arena(int count) : workers(count - 1, 0) {}
  tbb::task_arena workers;
  std::shared_ptr<BackgroundGate> gate = std::make_shared<BackgroundGate>();
};

Threads::Threads(int count) : count_(count > 0 ? count : tbb::info::default_concurrency()) {
  if (count_ > 1) arena_ = std::make_unique<Arena>(count_);
}

Threads::~Threads() { StopBackground(); }

void Threads::Run(int64_t tasks, FunctionRef<void(int64_t)> body) {
  if (arena_ == nullptr || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  auto job = std::make_shared<Job>(tasks, body);
  for (int64_t helper = 1; helper < std::min<int64_t>(tasks, count_); ++helper) {
    arena_->workers.enqueue([job] { job->Work(); });
  }
  job->Work();
  job->Wait();
  if (job->failed) std::rethrow_exception(job->failure);
}

void Threads::Background(std::function<void()> task) {
  if (arena_ == nullptr) return;
  auto held = std::make_shared<std::function<void()>>(std::move(task));
  arena_->workers.enqueue([gate = arena_->gate, held] {
    std::unique_lock lock(gate->mutex);
    if (gate->closed) return;
    ++gate->running;
    lock.unlock();
    std::exchange(*held, nullptr)();
    lock.lock();
    if (--gate->running == 0) gate->idle.notify_all();
  });
}

void Threads::StopBackground() {
  if (arena_ == nullptr) return;
  BackgroundGate& gate = *arena_->gate;
  std::unique_lock lock(gate.mutex);
  gate.closed = true;
  gate.idle.wait(lock, [&] { return gate.running == 0; });
}

}  // namespace runnel
