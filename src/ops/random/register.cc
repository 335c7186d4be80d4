#include "ops/random/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterRandomOps(OpRegistry& ops) {
  RegisterBoundedNormalOps(ops);
  RegisterCandidateOps(ops);
  RegisterRejectionOps(ops);
  RegisterSamplerOps(ops);
  RegisterStreamOps(ops);
}

}  // namespace runnel
