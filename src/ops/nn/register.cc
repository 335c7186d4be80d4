#include "ops/nn/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterNnOps(OpRegistry& ops) {
  RegisterActivations(ops);
  RegisterConvKernels(ops);
  RegisterConvLowerings(ops);
  RegisterCtcOps(ops);
  RegisterMorphologyOps(ops);
  RegisterNormalizations(ops);
  RegisterPoolOps(ops);
  RegisterRecurrentOps(ops);
  RegisterSoftmaxOps(ops);
}

}  // namespace runnel
