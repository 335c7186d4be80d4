#include "core/allocator.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "core/status.h"

namespace runnel {
namespace {

// Below this, malloc reuses memory well by itself.
constexpr size_t kPooledSize = size_t{32} << 10;
constexpr size_t kMaxPooledBlocks = 128;
constexpr size_t kHugePage = size_t{2} << 20;

int64_t ProcessMemoryLimit() {
  int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit found{};
    if (getrlimit(resource, &found) == 0 && found.rlim_cur < static_cast<rlim_t>(limit)) {
      limit = static_cast<int64_t>(found.rlim_cur);
    }
  }
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    int64_t bytes = 0;
    if (std::ifstream(path) >> bytes && bytes > 0) limit = std::min(limit, bytes);
  }
  return limit;
}

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// glibc's posix_memalign fragments the heap when such blocks come and go among small ones, so these are
// aligned within a larger block. The byte before each holds its offset there.
bool IsShifted(size_t size) { return size >= Allocator::kAlignedSize && size < kPooledSize; }

void* SystemAllocate(size_t size) {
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
  if (huge) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

Allocator::Owner Allocator::Create(int64_t budget) {
  return Owner(new Allocator(budget > 0 ? budget : ProcessMemoryLimit()));
}

void Allocator::Disown::operator()(Allocator* allocator) const {
  [[maybe_unused]] size_t peak = 0;
  {
    std::lock_guard lock(allocator->mutex_);
    allocator->owned_ = false;
    peak = allocator->peak_large_bytes_;
  }
  allocator->Trim();
  allocator->LetGo(kOwnerShare);
#ifdef __GLIBC__
  // It would keep what was freed for later. Trimming walks the host's heap too, so a small session does not.
  constexpr size_t kWorthTrimming = size_t{8} << 20;
  if (peak >= kWorthTrimming) malloc_trim(0);
#endif
}

Allocator::~Allocator() = default;

void Allocator::LetGo(int64_t share) {
  if (held_.fetch_sub(share, std::memory_order_acq_rel) == share) delete this;
}

absl::Status Allocator::CheckRoom(size_t size) const {
  if (size <= static_cast<size_t>(std::max<int64_t>(budget_ - used(), 0))) return absl::OkStatus();
  return Exhausted(size, " more bytes would pass the memory limit of ", budget_, " bytes, of which ", used(),
                   " are in use; see --max-memory");
}

absl::Status Allocator::Charge(size_t size) {
  RETURN_IF_ERROR(CheckRoom(size));
  held_.fetch_add(static_cast<int64_t>(size), std::memory_order_relaxed);
  return absl::OkStatus();
}

Allocator::Block Allocator::TakePooled(size_t size) {
  std::lock_guard lock(mutex_);
  // Of the blocks that fit without much waste, the last one freed is the likeliest to be in the cache.
  for (auto block = pool_.rbegin(); block != pool_.rend(); ++block) {
    if (block->size < size || block->size / 2 > size || !CheckRoom(block->size).ok()) continue;
    const Block found = *block;
    pool_.erase(std::next(block).base());
    pooled_bytes_ -= found.size;
    large_bytes_in_use_ += found.size;
    return found;
  }
  // Growing is the moment to drop blocks that no run has wanted for long, and to stay within the budget.
  large_bytes_in_use_ += size;
  peak_large_bytes_ = std::max(peak_large_bytes_, large_bytes_in_use_);
  const size_t room = std::max<int64_t>(budget_ - used() - static_cast<int64_t>(size), 0);
  const size_t keep = std::min(room, 2 * peak_large_bytes_ - large_bytes_in_use_);
  while (pooled_bytes_ > keep) {
    std::free(pool_.front().memory);
    pooled_bytes_ -= pool_.front().size;
    pool_.erase(pool_.begin());
  }
  return {nullptr, size};
}

absl::StatusOr<Allocator::Block> Allocator::Allocate(size_t size) {
  RETURN_IF_ERROR(CheckRoom(size));
  Block block = size < kPooledSize ? Block{nullptr, size} : TakePooled(RoundUp(size, kAlignment));
  held_.fetch_add(static_cast<int64_t>(block.size), std::memory_order_relaxed);
  if (block.memory == nullptr) block.memory = SystemAllocate(block.size);
  if (block.memory != nullptr) return block;
  Free(block);
  return Exhausted("the system has no ", size, " bytes of memory to give");
}

void Allocator::Free(Block block) {
  void* unwanted = block.memory;
  if (auto* shifted = static_cast<uint8_t*>(unwanted); shifted != nullptr && IsShifted(block.size))
    unwanted = shifted - shifted[-1];
  if (block.size >= kPooledSize) {
    std::lock_guard lock(mutex_);
    large_bytes_in_use_ -= block.size;
    if (owned_ && block.memory != nullptr) {
      unwanted = nullptr;
      if (pool_.size() == kMaxPooledBlocks) {
        unwanted = pool_.front().memory;
        pooled_bytes_ -= pool_.front().size;
        pool_.erase(pool_.begin());
      }
      pool_.push_back(block);
      pooled_bytes_ += block.size;
    }
  }
  std::free(unwanted);
  LetGo(static_cast<int64_t>(block.size));
}

void Allocator::Trim() {
  std::lock_guard lock(mutex_);
  for (const Block& block : pool_) std::free(block.memory);
  pool_.clear();
  pooled_bytes_ = 0;
  peak_large_bytes_ = large_bytes_in_use_;
}

}  // namespace runnel
