// Checks what every pass must keep true of a graph.
#pragma once

#include "absl/status/status.h"
#include "runnel/extend/graph.h"

namespace runnel {

// INTERNAL, naming the node, unless: arguments come first; each edge leads to an output of an earlier node;
// each op has its struct, and its kernel or bodies; types agree with the shape rules and across bodies; and a
// node has at least the effects of its bodies.
absl::Status Verify(const Graph& graph);

}  // namespace runnel
