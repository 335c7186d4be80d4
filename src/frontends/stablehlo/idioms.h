// Functions that JAX spells out in simpler ops, and that are core ops here. Each of these takes the operands
// of an idiom's last op, and gives the core op, or a null Value. Without optimisation they recognise nothing.
#pragma once

#include "graph/core_ops.h"

namespace runnel::stablehlo {

Value RecognizeQuotient(Value a, Value b);                    // A mean, a sigmoid or a softmax.
Value RecognizeDifference(Value a, Value b);                  // The logarithm of a softmax.
Value RecognizeSelection(Value condition, Value a, Value b);  // erfc.

}  // namespace runnel::stablehlo
