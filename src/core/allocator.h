// A session's memory: a budget, and a pool that spares repeated runs the system's allocator.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace runnel {

// Thread-safe. It lives until its owner and every block have let go, so tensors may outlive their session.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;  // Of blocks of kAlignedSize bytes or more; of others, malloc's.
  static constexpr size_t kAlignedSize = 1024;

  struct Block {
    void* memory = nullptr;
    size_t size = 0;  // At least what was asked for.
  };
  struct ReleaseByOwner {
    void operator()(Allocator* allocator) const;
  };
  using Owner = std::unique_ptr<Allocator, ReleaseByOwner>;

  // A budget of 0 is what the process may use: the least of its rlimits, its cgroup's limit and the RAM.
  static Owner Create(int64_t budget);

  // Outside any budget, with the same alignment. Null when there is no memory.
  static void* SystemAllocate(size_t size);
  static void SystemFree(Block block);

  absl::StatusOr<Block> Allocate(size_t size);
  void Free(Block block);

  // Whether `size` more bytes would fit, for memory that a kernel is about to take from elsewhere.
  absl::Status CheckRoom(size_t size) const;
  // Counts memory that is taken from elsewhere, until it is refunded.
  absl::Status Charge(size_t size);
  void Refund(size_t size) { LetGo(static_cast<int64_t>(size)); }
  // Gives pooled blocks back to the system.
  void Trim();
  // The same, and also what malloc would keep for later. That walks the host's heap too.
  void GiveBack();

  int64_t budget() const { return budget_; }
  size_t pooled();  // The bytes that Trim would give back.
  int64_t used() const { return held_.load(std::memory_order_relaxed) - kOwnerShare; }

 private:
  static constexpr int64_t kOwnerShare = 1;

  explicit Allocator(int64_t budget);
  ~Allocator();
  void LetGo(int64_t share);
  bool TryCharge(size_t size);
  absl::Status Refusal(size_t size) const;
  Block TakePooled(size_t size);  // Which has been charged.

  const int64_t budget_;
  std::atomic<int64_t> held_{kOwnerShare};  // Bytes in use, plus the owner's share.
  std::mutex mutex_;
  std::vector<Block> pool_;  // The most recently freed last.
  size_t pooled_bytes_ = 0;
  size_t large_bytes_in_use_ = 0;
  size_t peak_large_bytes_ = 0;
  std::array<size_t, 32> dropped_sizes_{};  // Of the latest blocks that the pool had no room for.
  size_t drops_ = 0;
  size_t extra_bytes_ = 0;  // What the pool may hold beyond twice the peak.
  bool owned_ = true;
};

// Counts a container's memory against one allocator's budget, for as long as it lives. Not thread-safe.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept { *this = std::move(other); }
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(charged_, other.charged_);
    std::swap(used_, other.used_);
    return *this;
  }
  ~Reservation() { Remove(used_); }

  absl::Status Add(Allocator& allocator, size_t size);
  void Remove(size_t size);

 private:
  Allocator* allocator_ = nullptr;
  size_t charged_ = 0;
  size_t used_ = 0;
};

}  // namespace runnel
