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
  for (const std::string name : {"QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo"}) {
    for (const std::string& version : {name, name + "V2"}) {
      ops.Refuse(version, "its queue is filled by threads of the Python program; feed its outputs instead");
    }
  }
}

}  // namespace runnel
