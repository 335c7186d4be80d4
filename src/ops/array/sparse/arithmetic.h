// What arithmetic.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

// Multiplies a matrix with `rows` rows, whose entries are `values` at `indices`, by the dense matrix `b`.
Value SparseMatMul(Value indices, Value values, Value rows, Value b);

}  // namespace runnel
