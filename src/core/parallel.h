// The one parallel loop that can fail.
#pragma once

#include "runnel/extend/context.h"

namespace runnel {

// Context::ParallelFor for work that can fail. The error is that of the earliest range that failed.
absl::Status TryParallelFor(Context& context, int64_t count, double nanoseconds_each,
                            FunctionRef<absl::Status(int64_t, int64_t)> body);

}  // namespace runnel
