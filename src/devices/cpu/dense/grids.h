// Finds the values that a quantised model has rounded already.
#pragma once

#include "runnel/extend/graph.h"

namespace runnel::cpu::dense {

// The step of which the graph makes each element one of 256 whole multiples, as far as its nodes tell; or 0.
float GridStepOf(const Graph& graph, Edge value);

}  // namespace runnel::cpu::dense
