#include "ops/families.h"
#include "ops/math/math_ops.h"

namespace runnel {

void RegisterMathOps(OpRegistry& ops) {
  RegisterArithmeticOps(ops);
  RegisterBinOps(ops);
  RegisterCastOps(ops);
  RegisterFourierOps(ops);
  RegisterIsotonicOps(ops);
  RegisterLogicOps(ops);
  RegisterMatMulOps(ops);
  RegisterRangeOps(ops);
  RegisterReduceOps(ops);
  RegisterCumulativeOps(ops);
  RegisterSegmentOps(ops);
  RegisterShapeCheckOps(ops);
  RegisterSpecialOps(ops);
  RegisterTranscendentalOps(ops);
}

}  // namespace runnel
