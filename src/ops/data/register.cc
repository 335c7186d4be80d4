#include "ops/families.h"

namespace runnel {

void RegisterDataOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
