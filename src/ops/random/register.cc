#include "ops/families.h"

namespace runnel {

void RegisterRandomOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
