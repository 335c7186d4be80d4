// What strided_slice.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// `value` must have the slice's shape, or with `broadcast` be one that broadcasts to it.
Value StridedUpdate(Value x, const Values& indexed, Value value, const SliceMasks& masks, bool broadcast);

}  // namespace runnel
