#include "ops/families.h"

#include "distributed/collectives.h"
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
  RegisterQuantizedOps(ops);
  RegisterRandomOps(ops);
  RegisterRankOps(ops);
  RegisterStateOps(ops);
  RegisterTextOps(ops);
  RegisterTpuOps(ops);
}

const OpRegistry& BuiltinOps() {
  // Never destroyed: a session on another thread may outlive main.
  static const OpRegistry* const kOps = [] {
    auto* ops = new OpRegistry;
    RegisterBuiltinOps(*ops);
    return ops;
  }();
  return *kOps;
}

}  // namespace runnel
