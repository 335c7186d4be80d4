#pragma once

namespace runnel {

class OpRegistry;

void RegisterListItemOps(OpRegistry& ops);
void RegisterListBulkOps(OpRegistry& ops);
void RegisterTensorArrayOps(OpRegistry& ops);
void RegisterTensorMapOps(OpRegistry& ops);
void RegisterStackOps(OpRegistry& ops);
void RegisterOptionalOps(OpRegistry& ops);
void RegisterVariantArithmeticOps(OpRegistry& ops);

}  // namespace runnel
