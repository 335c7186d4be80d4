#include "ops/families.h"
#include "ops/lists/lists.h"

namespace runnel {

void RegisterListOps(OpRegistry& ops) {
  RegisterOptionalOps(ops);
  RegisterVariantArithmeticOps(ops);
}

}  // namespace runnel
