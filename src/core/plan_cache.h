// The one cache of things that are slow to build: plans, the graphs of deferred nodes, and executables.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/interruption.h"
#include "core/status.h"

namespace runnel {

// It builds outside its lock, so callers that find their plan never wait for a build. It keeps only what was
// built: after a failure, the next caller tries again. Thread-safe. Keys are compared with ==.
template <class Key, class Plan>
class PlanCache {
 public:
  using PlanPtr = std::shared_ptr<const Plan>;

  // Past `capacity`, the least recently used plan goes. Pinned ones neither count nor go.
  explicit PlanCache(size_t capacity) : capacity_(capacity) {}

  // The most recently used plan for which accepts(key, plan) holds, or null.
  template <class Accepts>
  PlanPtr Find(const Accepts& accepts) {
    const std::lock_guard lock(mutex_);
    return FindLocked(accepts);
  }

  // The key's plan, if is_current(plan), or else what build() gives. One thread builds a key at a time, and
  // the others wait for it, within their own deadlines.
  template <class Build, class IsCurrent>
  absl::StatusOr<PlanPtr> FindOrBuild(const Key& key, const RunOptions& run, const Build& build,
                                      const IsCurrent& is_current) {
    std::unique_lock lock(mutex_);
    const auto is_wanted = [&](const Key& other, const Plan& plan) {
      return other == key && is_current(plan);
    };
    while (true) {
      if (PlanPtr found = FindLocked(is_wanted)) return found;
      if (std::none_of(building_.begin(), building_.end(), [&](const Key* other) { return *other == key; }))
        break;
      RETURN_IF_ERROR(InterruptionOf(run));
      built_.wait_for(lock, kInterruptionPoll);
    }
    building_.push_back(&key);
    lock.unlock();
    std::list<Entry> dropped;  // Destroying a plan is slow too.
    const absl::Cleanup finish = [&] {
      if (!lock) lock.lock();
      std::erase(building_, &key);
      built_.notify_all();
      lock.unlock();
    };
    // Meanwhile any outdated plan stays, so that the new one can share its packed weights.
    ASSIGN_OR_RETURN(PlanPtr plan, build());
    std::list<Entry> fresh = {{key, plan}};
    lock.lock();
    if (const auto outdated = EntryOf(key); outdated != entries_.end()) {
      fresh.front().is_pinned = outdated->is_pinned;
      dropped.splice(dropped.end(), entries_, outdated);
    }
    entries_.splice(entries_.begin(), fresh);
    size_t kept = 0;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (!entry->is_pinned && ++kept > capacity_) dropped.splice(dropped.end(), entries_, entry);
    }
    return plan;
  }
  template <class Build>
  absl::StatusOr<PlanPtr> FindOrBuild(const Key& key, const RunOptions& run, const Build& build) {
    return FindOrBuild(key, run, build, [](const Plan& /*plan*/) { return true; });
  }

  void Pin(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = EntryOf(key); entry != entries_.end()) entry->is_pinned = true;
  }

  // The most recently used first.
  std::vector<Key> Keys() const {
    const std::lock_guard lock(mutex_);
    std::vector<Key> keys;
    for (const Entry& entry : entries_) keys.push_back(entry.key);
    return keys;
  }

 private:
  struct Entry {
    Key key;
    PlanPtr plan;
    bool is_pinned = false;
  };

  auto EntryOf(const Key& key) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const Entry& entry) { return entry.key == key; });
  }

  template <class Accepts>
  PlanPtr FindLocked(const Accepts& accepts) {
    const auto found = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& entry) { return accepts(entry.key, *entry.plan); });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->plan;
  }

  const size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable built_;
  std::list<Entry> entries_;  // The most recently used first.
  std::vector<const Key*> building_;
};

}  // namespace runnel
