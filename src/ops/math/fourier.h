// What fourier.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

inline constexpr int64_t kWholeAxis = -1;

Value Fourier(FourierKind kind, Value x, int64_t axis, int64_t length = kWholeAxis);

}  // namespace runnel
