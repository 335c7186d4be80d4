#include "core/allocator.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/process_limits.h"
#include "core/status.h"

namespace runnel {
namespace {

// Below this, malloc reuses memory well by itself.
constexpr size_t kPooledSize = size_t{32} << 10;
constexpr size_t kMaxPooledBlocks = 128;
constexpr size_t kHugePage = size_t{2} << 20;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// glibc's posix_memalign fragments the heap when such blocks come and go among small ones, so these are
// aligned within a larger block. The byte before each holds its offset there.
bool IsShifted(size_t size) { return size >= Allocator::kAlignedSize && size < kPooledSize; }

void AskForHugePages(void* memory, size_t size) {
  // Clearing a huge page cannot be preempted, so a background thread would hold up the others for that long.
  // It takes small ones, which the kernel joins later.
  if (sched_getscheduler(0) == SCHED_IDLE) {
    constexpr size_t kSmallPage = 4096;
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < size; i += kSmallPage) static_cast<volatile uint8_t*>(memory)[i] = 0;
  }
  madvise(memory, size, MADV_HUGEPAGE);
}

}  // namespace

void* Allocator::SystemAllocate(size_t size) {
  if (size < Allocator::kAlignedSize) return std::malloc(size);
  if (IsShifted(size)) {
    auto* outer = static_cast<uint8_t*>(std::malloc(size + Allocator::kAlignment));
    if (outer == nullptr) return nullptr;
    const size_t offset = Allocator::kAlignment - reinterpret_cast<uintptr_t>(outer) % Allocator::kAlignment;
    outer[offset - 1] = static_cast<uint8_t>(offset);
    return outer + offset;
  }
  void* memory = nullptr;
  const bool huge = size >= kHugePage;
  if (posix_memalign(&memory, huge ? kHugePage : Allocator::kAlignment, size) != 0) return nullptr;
  if (huge) AskForHugePages(memory, size / kHugePage * kHugePage);
  return memory;
}

void Allocator::SystemFree(Block block) {
  auto* start = static_cast<uint8_t*>(block.memory);
  std::free(start != nullptr && IsShifted(block.size) ? start - start[-1] : start);
}

// Free must not allocate.
Allocator::Allocator(int64_t budget) : budget_(budget) { pool_.reserve(kMaxPooledBlocks); }

Allocator::Owner Allocator::Create(int64_t budget) {
  return Owner(new Allocator(budget > 0 ? budget : ProcessMemoryLimit()));
}

void Allocator::ReleaseByOwner::operator()(Allocator* allocator) const {
  size_t peak = 0;
  {
    std::lock_guard lock(allocator->mutex_);
    allocator->owned_ = false;
    peak = allocator->peak_large_bytes_;
  }
  constexpr size_t kWorthGivingBack = size_t{8} << 20;
  peak >= kWorthGivingBack ? allocator->GiveBack() : allocator->Trim();
  allocator->LetGo(kOwnerShare);
}

void Allocator::GiveBack() {
  Trim();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Allocator::~Allocator() = default;

void Allocator::LetGo(int64_t share) {
  if (held_.fetch_sub(share, std::memory_order_acq_rel) == share) delete this;
}

absl::Status Allocator::Refusal(size_t size) const {
  return Exhausted(size, " more bytes would pass the memory limit of ", budget_, " bytes, of which ", used(),
                   " are in use; see the option max_memory");
}

absl::Status Allocator::CheckRoom(size_t size) const {
  return size <= static_cast<size_t>(budget_ - used()) ? absl::OkStatus() : Refusal(size);
}

bool Allocator::TryCharge(size_t size) {
  int64_t held = held_.load(std::memory_order_relaxed);
  do {
    if (size > static_cast<size_t>(budget_ - (held - kOwnerShare))) return false;
  } while (!held_.compare_exchange_weak(held, held + static_cast<int64_t>(size), std::memory_order_relaxed));
  return true;
}

absl::Status Allocator::Charge(size_t size) { return TryCharge(size) ? absl::OkStatus() : Refusal(size); }

Allocator::Block Allocator::TakePooled(size_t size) {
  std::lock_guard lock(mutex_);
  // Of the blocks that fit without much waste, the last one freed is the likeliest to be in the cache.
  for (auto block = pool_.rbegin(); block != pool_.rend(); ++block) {
    if (block->size < size || block->size / 2 > size || !TryCharge(block->size - size)) continue;
    const Block found = *block;
    pool_.erase(std::next(block).base());
    pooled_bytes_ -= found.size;
    large_bytes_in_use_ += found.size;
    return found;
  }
  // Growing is the moment to drop blocks that no run has wanted for long, and to stay within the budget.
  large_bytes_in_use_ += size;
  peak_large_bytes_ = std::max(peak_large_bytes_, large_bytes_in_use_);
  const size_t room = budget_ - used();
  // A size that was dropped and is wanted again shows that the pool is too small for one run's blocks. Each
  // run would then fault fresh pages in, which takes longer than most kernels.
  if (const auto dropped = std::find(dropped_sizes_.begin(), dropped_sizes_.end(), size);
      dropped != dropped_sizes_.end()) {
    extra_bytes_ = std::min(extra_bytes_ + std::exchange(*dropped, 0), 2 * peak_large_bytes_);
  }
  const size_t keep = std::min(room, 2 * peak_large_bytes_ + extra_bytes_ - large_bytes_in_use_);
  while (pooled_bytes_ > keep) {
    dropped_sizes_[drops_++ % dropped_sizes_.size()] = pool_.front().size;
    std::free(pool_.front().memory);
    pooled_bytes_ -= pool_.front().size;
    pool_.erase(pool_.begin());
  }
  return {nullptr, size};
}

absl::StatusOr<Allocator::Block> Allocator::Allocate(size_t size) {
  if (size >= kPooledSize) size = RoundUp(size, kAlignment);
  if (!TryCharge(size)) return Refusal(size);
  Block block = size < kPooledSize ? Block{nullptr, size} : TakePooled(size);
  if (block.memory == nullptr) block.memory = SystemAllocate(block.size);
  if (block.memory != nullptr) return block;
  Free(block);
  return Exhausted("the system has no ", size, " bytes of memory to give");
}

void Allocator::Free(Block block) {
  Block unwanted = block;
  if (block.size >= kPooledSize) {
    std::lock_guard lock(mutex_);
    large_bytes_in_use_ -= block.size;
    if (owned_ && block.memory != nullptr) {
      unwanted = {};
      if (pool_.size() == kMaxPooledBlocks) {
        unwanted = pool_.front();
        pooled_bytes_ -= pool_.front().size;
        pool_.erase(pool_.begin());
      }
      pool_.push_back(block);
      pooled_bytes_ += block.size;
    }
  }
  SystemFree(unwanted);
  LetGo(static_cast<int64_t>(block.size));
}

size_t Allocator::pooled() {
  const std::lock_guard lock(mutex_);
  return pooled_bytes_;
}

void Allocator::Trim() {
  std::lock_guard lock(mutex_);
  for (const Block& block : pool_) std::free(block.memory);
  pool_.clear();
  pooled_bytes_ = 0;
  peak_large_bytes_ = large_bytes_in_use_;
  extra_bytes_ = 0;
}

absl::Status Reservation::Add(Allocator& allocator, size_t size) {
  // A little ahead, so that many small items rarely touch the count that all threads share.
  constexpr size_t kMostAhead = size_t{64} << 10;
  if (used_ + size > charged_) {
    const size_t more = used_ + size - charged_ + std::min(used_ / 8, kMostAhead);
    RETURN_IF_ERROR(allocator.Charge(more));
    allocator_ = &allocator;
    charged_ += more;
  }
  used_ += size;
  return absl::OkStatus();
}

void Reservation::Remove(size_t size) {
  used_ -= std::min(size, used_);
  if (charged_ > 2 * used_) allocator_->Refund(std::exchange(charged_, used_) - used_);
}

}  // namespace runnel
