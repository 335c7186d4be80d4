// Which of a graph's variables live on the device.
#pragma once

#include <vector>

#include "devices/tpu/eligibility.h"

namespace runnel::tpu {

// Gives the host each read and write of a variable that the device neither computes with nor computes, and of
// one that several replicas share.
void LeaveIdleVariablesOnHost(const Graph& graph, bool has_replicas, std::vector<Eligibility>& verdicts);

}  // namespace runnel::tpu
