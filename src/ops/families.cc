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
  RegisterMessageOps(ops);
  RegisterNnOps(ops);
  RegisterRandomOps(ops);
  RegisterStateOps(ops);
  RegisterTextOps(ops);
  RegisterTokenizerOps(ops);
  RegisterTpuOps(ops);
}

}  // namespace runnel
