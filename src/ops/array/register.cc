#include "ops/array/parts.h"
#include "ops/families.h"

namespace runnel {

void RegisterArrayOps(OpRegistry& ops) {
  RegisterReshapeOps(ops);
  RegisterRearrangeOps(ops);
  RegisterSliceOps(ops);
  RegisterStridedSliceOps(ops);
  RegisterGatherOps(ops);
  RegisterDiagonalOps(ops);
  RegisterSearchOps(ops);
  RegisterPartitionOps(ops);
  RegisterShapeArithmeticOps(ops);
  RegisterSparseLayoutOps(ops);
  RegisterSparseMathOps(ops);
  RegisterSparseSerializationOps(ops);
  RegisterTensorsMapOps(ops);
  RegisterSetOps(ops);
  RegisterRaggedOps(ops);
  RegisterRaggedVariantOps(ops);
}

}  // namespace runnel
