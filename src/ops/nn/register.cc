#include "ops/families.h"

namespace runnel {

void RegisterNnOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
