#include "ops/nn/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterNnOps(OpRegistry& ops) {
  RegisterConvKernels(ops);
  RegisterCtcOps(ops);
  RegisterFractionalPoolOps(ops);
  RegisterMorphologyOps(ops);
  RegisterNormalizations(ops);
  RegisterPoolOps(ops);
  RegisterSoftmaxOps(ops);
  RegisterTopKOps(ops);
}

}  // namespace runnel
