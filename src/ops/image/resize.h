// What resize.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

Value ImageSize(Value images);

}  // namespace runnel
