// What rearrange.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// Sums the copies that Tile made of a tensor of `shape`.
Value SumTiles(Value tiled, Value multiples, Value shape);

}  // namespace runnel
