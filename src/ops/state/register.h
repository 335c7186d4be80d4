// The files of the state family.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterMutexOps(OpRegistry& ops);
void RegisterOptimizerOps(OpRegistry& ops);
void RegisterTableOps(OpRegistry& ops);
void RegisterVariableOps(OpRegistry& ops);
void RegisterVariableUpdateOps(OpRegistry& ops);

}  // namespace runnel
