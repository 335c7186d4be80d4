#pragma once

#include <memory>

#include "runnel/extend/device.h"

namespace runnel {

// Claims the hot patterns for fused vector kernels, chosen for this processor at run time.
std::unique_ptr<Device> MakeCpuDevice();

// Keeps the whole process to an instruction set, as the device's description spells it, and narrower ones.
void LimitInstructionSets(std::string_view widest);

}  // namespace runnel
