// What a bare graph gives when a request names nothing.
#pragma once

#include <string>
#include <vector>

#include "frontends/tensorflow/source_graph.h"

namespace runnel {

// The tensors that no node reads, but for the loose ends of TF1's loops and branches.
std::vector<std::string> UnconsumedOutputs(const SourceGraph& source);

}  // namespace runnel
