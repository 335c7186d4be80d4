#include "ops/state/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterStateOps(OpRegistry& ops) {
  RegisterVariableOps(ops);
  RegisterVariableUpdateOps(ops);
}

}  // namespace runnel
