#include "ops/families.h"
#include "ops/lists/lists.h"

namespace runnel {

void RegisterListOps(OpRegistry& ops) {
  RegisterListItemOps(ops);
  RegisterListBulkOps(ops);
  RegisterTensorArrayOps(ops);
  RegisterTensorMapOps(ops);
  RegisterStackOps(ops);
  RegisterOptionalOps(ops);
  RegisterVariantArithmeticOps(ops);
}

}  // namespace runnel
