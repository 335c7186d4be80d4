// Finding constants that are the same. Large ones count only if they share their memory, since comparing them
// would cost more than merging them saves.
#pragma once

#include "runnel/tensor.h"

namespace runnel {

bool SameConstant(const Tensor& a, const Tensor& b);
size_t HashOfConstant(const Tensor& value);

}  // namespace runnel
