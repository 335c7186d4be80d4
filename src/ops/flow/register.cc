#include "ops/families.h"
#include "ops/flow/flow.h"

namespace runnel {

void RegisterFlowOps(OpRegistry& ops) {
  RegisterCheckOps(ops);
  RegisterDerivativeOps(ops);
  RegisterFunctionalOps(ops);
}

}  // namespace runnel
