// The loops that the portable kernels of networks and images are made of.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "runnel/extend/context.h"

namespace runnel {

// Calls body(i) for each i in [0, count), in a form that is vectorised at -O2. No call may read or write
// what another writes.
template <class Body>
[[gnu::always_inline]] inline void ForEachLane(int64_t count, const Body& body) {
  // GCC's cheapest cost model takes only loops that need neither an alias check nor a remainder.
  const int64_t whole = count & ~int64_t{3};
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < whole; ++i) body(i);
  for (int64_t i = whole; i < count; ++i) body(i);
}

// Context::ParallelFor over single indices, which gives up once the run is interrupted.
absl::Status ParallelEach(Context& context, int64_t count, double nanoseconds_each,
                          FunctionRef<void(int64_t)> body);

}  // namespace runnel
