#include "ops/families.h"
#include "ops/linalg/linalg_ops.h"

namespace runnel {

void RegisterLinalgOps(OpRegistry& ops) {
  linalg::RegisterSolveOps(ops);
  linalg::RegisterFactorOps(ops);
}

}  // namespace runnel
