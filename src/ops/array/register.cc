#include "ops/families.h"

namespace runnel {

void RegisterArrayOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
