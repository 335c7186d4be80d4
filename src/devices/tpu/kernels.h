// The kernels of the TPU's clusters.
#pragma once

#include <memory>

#include "devices/tpu/partition.h"
#include "devices/tpu/system.h"

namespace runnel::tpu {

// Compiles `module`, which is the lowering of `graph`. `steady` marks the inputs that seldom change.
absl::StatusOr<std::shared_ptr<const Kernel>> MakeProgramKernel(std::shared_ptr<System> system, Module module,
                                                                Graph graph, std::vector<bool> steady);
// Plans the group anew for each set of shapes and deciding values that it meets.
std::shared_ptr<const Kernel> MakeWaitingKernel(Group group);
// For an op of IsSystemOp.
std::shared_ptr<const Kernel> MakeSystemKernel(std::shared_ptr<System> system, const Op& op);

// True while this thread plans a graph that must stay on the host.
bool IsPlanningForHost();

}  // namespace runnel::tpu
