#include "ops/random/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterRandomOps(OpRegistry& ops) {
  RegisterBoundedNormalOps(ops);
  RegisterCandidateOps(ops);
  RegisterPermutationOps(ops);
  RegisterRejectionOps(ops);
  RegisterSamplerOps(ops);
  RegisterSobolOps(ops);
  RegisterStreamOps(ops);
}

}  // namespace runnel
