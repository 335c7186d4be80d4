// The files of the state family.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterVariableOps(OpRegistry& ops);
void RegisterVariableUpdateOps(OpRegistry& ops);

}  // namespace runnel
