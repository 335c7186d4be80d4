// The loops that the portable kernels of networks and images are made of.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "runnel/extend/context.h"

namespace runnel {

// Calls body(i) for each i in [0, count), in a form that is vectorised at -O2. No call may read or write
// what another writes. kLanes of the body's narrowest type should fill a vector.
template <int64_t kLanes = 4, class Body>
[[gnu::always_inline]] inline void ForEachLane(int64_t count, const Body& body) {
  // GCC's cheapest cost model takes only loops that need neither an alias check nor a remainder.
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) {
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
    for (int64_t lane = 0; lane < kLanes; ++lane) body(first + lane);
  }
  for (; first < count; ++first) body(first);
}

// Context::ParallelFor over single indices, which gives up once the run is interrupted.
absl::Status ParallelEach(Context& context, int64_t count, double nanoseconds_each,
                          FunctionRef<void(int64_t)> body);
// Context::ParallelFor for a body that can fail. It returns one of the errors.
absl::Status ParallelRanges(Context& context, int64_t count, double nanoseconds_each,
                            FunctionRef<absl::Status(int64_t begin, int64_t end)> body);

// RESOURCE_EXHAUSTED unless the budget has room for working memory that a kernel takes from the heap.
absl::Status CheckScratch(Context& context, double bytes);

}  // namespace runnel
