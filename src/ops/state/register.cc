#include "ops/families.h"

namespace runnel {

void RegisterStateOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
