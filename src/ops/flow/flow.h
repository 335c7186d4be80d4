#pragma once

namespace runnel {

class OpRegistry;

void RegisterCheckOps(OpRegistry& ops);
void RegisterDerivativeOps(OpRegistry& ops);
void RegisterFunctionalOps(OpRegistry& ops);

}  // namespace runnel
