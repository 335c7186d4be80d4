#pragma once

namespace runnel {

class OpRegistry;

void RegisterOptionalOps(OpRegistry& ops);
void RegisterVariantArithmeticOps(OpRegistry& ops);

}  // namespace runnel
