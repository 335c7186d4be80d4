#include "ops/families.h"
#include "ops/quantized/parts.h"

namespace runnel {

void RegisterQuantizedOps(OpRegistry& ops) {
  RegisterFakeQuantOps(ops);
  RegisterQuantizeOps(ops);
  RegisterEightBitOps(ops);
}

}  // namespace runnel
