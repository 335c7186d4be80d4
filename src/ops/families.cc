#include "ops/families.h"

#include "graph/registry.h"
#include "ops/tpu/register.h"

namespace runnel {

void RegisterBuiltinOps(OpRegistry& ops) {
  RegisterArrayOps(ops);
  RegisterAudioOps(ops);
  RegisterCheckpointOps(ops);
  RegisterDataOps(ops);
  RegisterFlowOps(ops);
  RegisterImageOps(ops);
  RegisterLinalgOps(ops);
  RegisterListOps(ops);
  RegisterMathOps(ops);
  RegisterNnOps(ops);
  RegisterRandomOps(ops);
  RegisterStateOps(ops);
  RegisterTextOps(ops);
  RegisterTpuOps(ops);
}

}  // namespace runnel
