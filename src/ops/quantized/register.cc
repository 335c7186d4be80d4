#include "ops/families.h"

namespace runnel {

void RegisterQuantizedOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
