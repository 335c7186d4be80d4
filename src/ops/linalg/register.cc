#include "ops/families.h"

namespace runnel {

void RegisterLinalgOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
