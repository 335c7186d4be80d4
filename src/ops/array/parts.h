// The parts of the array family, each of which registers the ops of one file.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterReshapeOps(OpRegistry& ops);
void RegisterRearrangeOps(OpRegistry& ops);
void RegisterSliceOps(OpRegistry& ops);
void RegisterStridedSliceOps(OpRegistry& ops);
void RegisterGatherOps(OpRegistry& ops);
void RegisterDiagonalOps(OpRegistry& ops);
void RegisterSearchOps(OpRegistry& ops);
void RegisterPartitionOps(OpRegistry& ops);
void RegisterShapeArithmeticOps(OpRegistry& ops);
void RegisterSparseLayoutOps(OpRegistry& ops);
void RegisterSparseMathOps(OpRegistry& ops);
void RegisterSparseSerializationOps(OpRegistry& ops);
void RegisterTensorsMapOps(OpRegistry& ops);
void RegisterSetOps(OpRegistry& ops);
void RegisterRaggedOps(OpRegistry& ops);
void RegisterRaggedVariantOps(OpRegistry& ops);

}  // namespace runnel
