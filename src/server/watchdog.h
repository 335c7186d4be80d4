// One thread that looks after those that are blocked in a run or on a socket.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace runnel::server {

class Watchdog {
 public:
  // The watchdog calls `check` every few hundredths of a second, for as long as this lives.
  class Watch {
   public:
    Watch(Watchdog& watchdog, std::function<void()> check) : watchdog_(watchdog) {
      const std::lock_guard lock(watchdog_.mutex_);
      check_ = watchdog_.checks_.insert(watchdog_.checks_.end(), std::move(check));
    }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() {
      const std::lock_guard lock(watchdog_.mutex_);
      watchdog_.checks_.erase(check_);
    }

   private:
    Watchdog& watchdog_;
    std::list<std::function<void()>>::iterator check_;
  };

 private:
  void Run(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      const std::lock_guard lock(mutex_);
      for (const std::function<void()>& check : checks_) check();
    }
  }

  std::mutex mutex_;
  std::list<std::function<void()>> checks_;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace runnel::server
