// What factors.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel::linalg {

Value CholeskyGrad(Value factor, Value dfactor);

// `real` says that a general matrix was real before it was cast.
Values Eigen(Value a, bool hermitian, bool vectors, bool real = false);

}  // namespace runnel::linalg
