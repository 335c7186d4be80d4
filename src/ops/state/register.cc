#include "ops/state/register.h"

#include "graph/registry.h"
#include "ops/families.h"

namespace runnel {

void RegisterStateOps(OpRegistry& ops) {
  RegisterMutexOps(ops);
  RegisterOptimizerOps(ops);
  RegisterTableOps(ops);
  RegisterVariableOps(ops);
  RegisterVariableUpdateOps(ops);
}

}  // namespace runnel
