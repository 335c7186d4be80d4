#include "ops/families.h"

namespace runnel {

void RegisterFlowOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
