#pragma once

#include <memory>
#include <span>

#include "runnel/extend/device.h"

namespace runnel {

// Offers a graph to a device, and then the bodies of the branches and loops that it leaves. What it claims
// becomes Cluster nodes. No composite remains.
absl::StatusOr<std::shared_ptr<const Graph>> Partition(const Graph& graph, Device& device, Context& context);

}  // namespace runnel
