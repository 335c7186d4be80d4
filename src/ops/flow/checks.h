// What checks.cc shares with the lowerings that build its ops.
#pragma once

#include <unistd.h>

#include "graph/define.h"

namespace runnel {

bool AllTrue(const Tensor& flags);

}  // namespace runnel
