// The files of the random family.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterBoundedNormalOps(OpRegistry& ops);
void RegisterCandidateOps(OpRegistry& ops);
void RegisterPermutationOps(OpRegistry& ops);
void RegisterRejectionOps(OpRegistry& ops);
void RegisterSamplerOps(OpRegistry& ops);
void RegisterSobolOps(OpRegistry& ops);
void RegisterStreamOps(OpRegistry& ops);

}  // namespace runnel
