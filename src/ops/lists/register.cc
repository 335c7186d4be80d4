#include "ops/families.h"

namespace runnel {

void RegisterListOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
