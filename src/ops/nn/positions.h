#pragma once

#include "graph/value.h"

namespace runnel {

// The elements of x at those positions in row-major order; and the tensor that sums `values` at theirs.
Value AtPositions(Value x, Value positions);
Value SumAtPositions(Value shape, Value positions, Value values);

}  // namespace runnel
