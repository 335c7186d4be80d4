// The parts of the quantized family, each of which registers the ops of one file.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterFakeQuantOps(OpRegistry& ops);
void RegisterQuantizeOps(OpRegistry& ops);
void RegisterEightBitOps(OpRegistry& ops);

}  // namespace runnel
