// What transcendental.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// These read y rather than x, which leaves the forward pass free to overwrite x.
Value TanhGrad(Value y, Value dy);

Value SigmoidGrad(Value y, Value dy);

// As in TensorFlow, these two are zero wherever dy is, even at a pole.
Value SqrtGrad(Value y, Value dy);

Value RsqrtGrad(Value y, Value dy);

}  // namespace runnel
