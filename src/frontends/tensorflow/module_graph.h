// A bare StableHLO module is loaded as the graph that jax2tf would write around it.
#pragma once

#include "formats/model_file.h"

namespace runnel {

// Gives a file of that format its graph, and the signature serving_default. Inputs and outputs have the names
// that JAX recorded, or else are input_0, output_0 and so on. Other files stay as they are.
absl::Status WrapModuleInGraph(ModelFile& file);

}  // namespace runnel
