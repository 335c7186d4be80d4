// What the files of the math family share.
#pragma once

#include "graph/define.h"

namespace runnel {

void RegisterArithmeticOps(OpRegistry& ops);
void RegisterBinOps(OpRegistry& ops);
void RegisterCastOps(OpRegistry& ops);
void RegisterFourierOps(OpRegistry& ops);
void RegisterIsotonicOps(OpRegistry& ops);
void RegisterLogicOps(OpRegistry& ops);
void RegisterMatMulOps(OpRegistry& ops);
void RegisterRangeOps(OpRegistry& ops);
void RegisterReduceOps(OpRegistry& ops);
void RegisterCumulativeOps(OpRegistry& ops);
void RegisterSegmentOps(OpRegistry& ops);
void RegisterShapeCheckOps(OpRegistry& ops);
void RegisterSpecialOps(OpRegistry& ops);
void RegisterTranscendentalOps(OpRegistry& ops);

// How two shapes must agree, for the TensorFlow ops that do not broadcast.
// x itself; an error unless it has the shape of `like`. Builds nothing when that is certain already.
Value EnsureAlike(Value x, Value like, const op::EnsureAlike& likeness = {});
// x itself; an error unless it has that rank.
Value EnsureRank(Value x, int rank);

// x with that many axes of size 1 at its end.
inline Value AppendAxes(Value x, int count) {
  for (int i = 0; i < count; ++i) x = ExpandDims(x, -1);
  return x;
}

Value Cumulative(ReduceKind kind, Value x, int64_t axis, bool exclusive = false, bool reverse = false);

// a * b and a / b, but zero wherever b is zero.
Value MulNoNan(Value a, Value b);
Value DivNoNan(Value a, Value b);

// Select with a constant for one side.
inline Value KeepWhere(Value condition, Value x, double otherwise = 0) {
  return Select(condition, x, ScalarLike(x, otherwise));
}
inline Value ZeroWhere(Value condition, Value x) { return Select(condition, ScalarLike(x, 0), x); }
inline Value IsZero(Value x) { return Equal(x, ScalarLike(x, 0)); }

}  // namespace runnel
