// A program of its own, since it measures the whole process.
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "core/allocator.h"
#include "support/graphs.h"

namespace runnel {
namespace {

int64_t ResidentBytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize();
}

TEST(Memory, GoesBackToTheSystemWithItsSession) {
  constexpr int64_t kSize = 64 << 10, kCount = 1024;
  const int64_t before = ResidentBytes();
  Allocator::Owner allocator = Allocator::Create(0);
  std::vector<Allocator::Block> blocks;
  std::vector<std::string> hosts_own;  // These keep the heap from shrinking by itself.
  for (int64_t i = 0; i < kCount; ++i) {
    blocks.push_back(allocator->Allocate(kSize).value());
    std::memset(blocks.back().memory, 1, kSize);
    hosts_own.emplace_back(100, 'x');
  }
  for (const Allocator::Block block : blocks) allocator->Free(block);
  allocator.reset();
  EXPECT_LT(ResidentBytes() - before, kSize * kCount / 4);
}

}  // namespace
}  // namespace runnel
