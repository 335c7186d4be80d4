#include "ops/state/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterStateOps(OpRegistry& ops) {
  RegisterOptimizerOps(ops);
  RegisterTableOps(ops);
  RegisterVariableOps(ops);
  RegisterVariableUpdateOps(ops);
}

}  // namespace runnel
