#include "ops/nn/positions.h"

#include "graph/core_ops.h"
#include "ops/math/math_ops.h"

namespace runnel {

Value AtPositions(Value x, Value positions) { return Gather(Reshape(x, {-1}), positions); }

Value SumAtPositions(Value shape, Value positions, Value values) {
  const Value zeros = Reshape(Fill(shape, ScalarLike(values, 0)), {-1});
  const Value updates = Reshape(EnsureAlike(values, positions), {-1});
  return Reshape(ScatterNd(ScatterKind::kAdd, zeros, Reshape(positions, {-1, 1}), updates), shape);
}

}  // namespace runnel
