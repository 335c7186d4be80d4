// What mutex.cc shares with the lowerings that build its ops.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/object.h"
#include "graph/define.h"

namespace runnel {

// Unlike a std::mutex, it may be released by another thread than the one that took it.
class Mutex : public Object {
 public:
  static constexpr std::string_view kKind = "a mutex";
  std::string_view kind() const override { return kKind; }

  absl::Status Acquire(const Context& context) {
    constexpr std::chrono::milliseconds kPollInterval(10);
    std::unique_lock lock(mutex_);
    while (!released_.wait_for(lock, kPollInterval, [&] { return !held_; })) {
      RETURN_IF_ERROR(context.CheckInterrupt());
    }
    held_ = true;
    return absl::OkStatus();
  }
  void Release() {
    std::lock_guard lock(mutex_);
    held_ = false;
    released_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  bool held_ = false;
};

}  // namespace runnel
