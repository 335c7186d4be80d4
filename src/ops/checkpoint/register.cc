#include "ops/families.h"

namespace runnel {

void RegisterCheckpointOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
