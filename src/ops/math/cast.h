// What cast.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

int SignificantBits(DType dtype);

}  // namespace runnel
