// The stateless samplers as XLA has them. They take Threefry, which no kernel of TensorFlow's does, and in a
// function with jit_compile=True they give other numbers when the algorithm is left to the device.
#pragma once

#include "frontends/tensorflow/source_node.h"

namespace runnel {

bool IsThreefry(Value algorithm);
// For a node that has a key, a counter and an algorithm.
bool SamplesAsXla(const SourceNode& node);

// `distribution` is "uniform", "normal", "truncated" or "integers".
Value LowerXlaSampler(const SourceNode& node, std::string_view distribution);

}  // namespace runnel
