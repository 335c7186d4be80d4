// What the checkers share.
#pragma once

#include <string>

#include "runnel/tensor.h"

namespace runnel {

// "[1,0]" for an element's place in row-major order.
std::string PositionOf(int64_t index, const Shape& shape);

// How `got` fails TensorNear(expected, tolerance), or "".
std::string Difference(const Tensor& got, const Tensor& expected, double tolerance);

}  // namespace runnel
