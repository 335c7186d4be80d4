#include "ops/families.h"

namespace runnel {

void RegisterMathOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
