#pragma once

#include <optional>

#include "graph/value.h"

namespace runnel {

// A channels-first op is lowered between two transposes. This moves the second one past a node that works in
// either layout, so that it meets and cancels the next op's first: a whole region is then converted once.
std::optional<Values> SinkTransposes(const Node& node, const Values& inputs);

}  // namespace runnel
