// A plan as a drawing for Graphviz.
#pragma once

#include <string>

#include "runnel/extend/graph.h"
#include "runnel/model.h"

namespace runnel::cli {

// A box for each kernel of `placed`, the plan's graph, coloured by device and grouped by name scope.
std::string ToDot(const Plan& plan, const Graph& placed);

}  // namespace runnel::cli
