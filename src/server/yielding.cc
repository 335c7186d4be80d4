#include "server/yielding.h"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <ctime>
#include <future>

namespace runnel::server {
namespace {

std::chrono::nanoseconds TimeOf(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Loaded LoadYielding(const std::atomic<bool>& stopping, const std::function<Loaded(const RunOptions&)>& load) {
  constexpr std::chrono::milliseconds kPoll(100), kPatience(2000);
  constexpr int kLeastShare = 20;  // One part in this many of the time that has passed.
  std::atomic<bool> cancel = false;
  std::atomic<clockid_t> clock = CLOCK_MONOTONIC;  // Until the thread has started.
  std::future<Loaded> done = std::async(std::launch::async, [&] {
    if (clockid_t own{}; pthread_getcpuclockid(pthread_self(), &own) == 0) clock = own;
    const sched_param none{};
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
    return load({.cancel = &cancel, .serial = true});
  });
  for (auto waited = kPoll; done.wait_for(kPoll) == std::future_status::timeout; waited += kPoll) {
    if (stopping) cancel = true;
    if (waited < kPatience || TimeOf(clock) * kLeastShare > waited || cancel) continue;
    cancel = true;
    return load({.cancel = &stopping, .serial = true});
  }
  return done.get();
}

}  // namespace runnel::server
