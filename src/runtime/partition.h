#pragma once

#include <memory>
#include <span>

#include "runnel/extend/device.h"

namespace runnel {

// Offers a graph to each device in turn, and then the bodies of the control flow that is left. Each cluster
// becomes one node: op "Cluster", with the attributes "device", "label", "flops" and "serial".
absl::StatusOr<std::shared_ptr<const Graph>> Partition(const Graph& graph,
                                                       std::span<const std::unique_ptr<Device>> devices,
                                                       Context& context);

}  // namespace runnel
