#pragma once

#include <memory>

#include "runnel/extend/graph.h"

namespace runnel {

// Removes the results of branches, and the values of loops, that nothing needs, with what computed them.
// Models saved for training carry many: everything that a gradient might have wanted.
std::shared_ptr<const Graph> PruneBodies(std::shared_ptr<const Graph> graph);

}  // namespace runnel
