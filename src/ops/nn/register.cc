#include "ops/nn/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterNnOps(OpRegistry& ops) {
  RegisterActivations(ops);
  RegisterConvKernels(ops);
  RegisterConvLowerings(ops);
  RegisterCtcOps(ops);
  RegisterDataFormatOps(ops);
  RegisterFractionalPoolOps(ops);
  RegisterMorphologyOps(ops);
  RegisterNormalizations(ops);
  RegisterPoolOps(ops);
  RegisterRecurrentOps(ops);
  RegisterSoftmaxOps(ops);
  RegisterTopKOps(ops);
}

}  // namespace runnel
