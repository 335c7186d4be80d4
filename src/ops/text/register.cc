#include "ops/families.h"

namespace runnel {

void RegisterTextOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
