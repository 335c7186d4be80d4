// The one wrapper of oneTBB.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "runnel/extend/function_ref.h"

namespace runnel {

// A session's share of the process's oneTBB workers. With one thread it never touches oneTBB.
class Threads {
 public:
  explicit Threads(int count);  // 0 means one for each usable processor.
  ~Threads();                   // Waits for background tasks.

  int count() const { return count_; }

  // Calls body(task) for each task in [0, tasks), and returns when all are done. The caller takes part, and
  // runs no unrelated work meanwhile, so it may hold a lock. An exception is rethrown here.
  void Run(int64_t tasks, FunctionRef<void(int64_t)> body);

  // Offers work to an idle worker. It may start late, and with one thread it is dropped, so nothing may wait
  // for a task that has not started. The task must not throw.
  void Background(std::function<void()> task);
  // Drops the background tasks that have not started, and waits for the others.
  void StopBackground();

 private:
  struct Arena;
  const int count_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace runnel
