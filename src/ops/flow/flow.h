#pragma once

namespace runnel {

class OpRegistry;

void RegisterBasicOps(OpRegistry& ops);
void RegisterCheckOps(OpRegistry& ops);
void RegisterDerivativeOps(OpRegistry& ops);
void RegisterFunctionalOps(OpRegistry& ops);

}  // namespace runnel
