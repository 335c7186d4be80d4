#pragma once

namespace runnel {

class OpRegistry;

void RegisterTpuOps(OpRegistry& ops);

}  // namespace runnel
