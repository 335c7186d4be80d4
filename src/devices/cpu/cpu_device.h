#pragma once

#include <memory>

#include "runnel/extend/device.h"

namespace runnel {

// Claims the hot patterns for fused vector kernels, chosen for this processor at run time.
std::unique_ptr<Device> MakeCpuDevice();

}  // namespace runnel
