// Bringing memory into the cache before it is read.
#pragma once

#include <algorithm>
#include <cstddef>

namespace runnel {

inline void PrefetchBytes(const void* start, size_t size) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < size + kLine; at += kLine) {
    __builtin_prefetch(static_cast<const char*>(start) + std::min(at, size));
    asm volatile("");  // GCC drops the call of a function that only prefetches.
  }
}

}  // namespace runnel
