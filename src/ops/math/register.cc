#include "ops/families.h"
#include "ops/math/math_ops.h"

namespace runnel {

void RegisterMathOps(OpRegistry& ops) {
  RegisterArithmeticOps(ops);
  RegisterCastOps(ops);
  RegisterLogicOps(ops);
  RegisterMatMulOps(ops);
  RegisterRangeOps(ops);
  RegisterReduceOps(ops);
  RegisterScanOps(ops);
  RegisterShapeCheckOps(ops);
  RegisterTranscendentalOps(ops);
}

}  // namespace runnel
