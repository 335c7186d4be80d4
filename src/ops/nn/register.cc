#include "ops/nn/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterNnOps(OpRegistry& ops) {
  RegisterActivations(ops);
  RegisterConvKernels(ops);
  RegisterConvLowerings(ops);
  RegisterNormalizations(ops);
  RegisterPoolOps(ops);
  RegisterSoftmaxOps(ops);
}

}  // namespace runnel
