// A session's scheduler, on threads that it borrows from oneTBB so that it shares them with its host.
//
// It does not use oneTBB's parallel loops. A model's kernels last microseconds and follow each other at once,
// so workers must not sleep between them; and a thread should get the same part of each, which is still in
// its cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "runnel/extend/function_ref.h"

namespace runnel {

// How many forks lie between this process and the one that first started threads.
int ForkGeneration();

// A session's share of the process's oneTBB workers. With one thread it never touches oneTBB.
class Threads {
 public:
  static constexpr int kMost = 4096;

  explicit Threads(int count);        // 0 means one for each usable processor, within any CPU quota.
  explicit Threads(Threads* shared);  // The same workers, with background tasks of its own.
  ~Threads();                         // Waits for background tasks.

  int count() const { return count_; }

  // Calls body(task) for each task in [0, tasks), and returns when all are done. The caller takes part, and
  // runs no unrelated work meanwhile, so it may hold a lock. An exception is rethrown here.
  void Run(int64_t tasks, FunctionRef<void(int64_t)> body);

  // Offers work to an idle worker. It may start late, so nothing may wait for a task that has not started.
  // With one thread, or without memory, it is dropped, and the result is false. The task must not throw.
  bool Background(std::function<void()> task);
  // Drops the background tasks that have not started, and waits for the others.
  void StopBackground();

 private:
  struct Arena;
  Arena* CurrentArena();  // Null with one thread.

  const int count_;
  std::atomic<Arena*> arena_ = nullptr;
};

}  // namespace runnel
