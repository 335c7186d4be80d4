#include "ops/image/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterImageOps(OpRegistry& ops) {
  RegisterBoxOps(ops);
  RegisterColorOps(ops);
  RegisterCropOps(ops);
  RegisterImageCodecOps(ops);
  RegisterPatchOps(ops);
  RegisterResizeOps(ops);
  RegisterSuppressionOps(ops);
  RegisterWarpOps(ops);
}

}  // namespace runnel
