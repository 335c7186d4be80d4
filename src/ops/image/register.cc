#include "ops/families.h"

namespace runnel {

void RegisterImageOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
