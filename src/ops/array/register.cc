#include "ops/array/parts.h"
#include "ops/families.h"

namespace runnel {

void RegisterArrayOps(OpRegistry& ops) {
  RegisterReshapeOps(ops);
  RegisterRearrangeOps(ops);
  RegisterSliceOps(ops);
  RegisterStridedSliceOps(ops);
  RegisterGatherOps(ops);
}

}  // namespace runnel
