// What table_ops.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"
#include "ops/state/table.h"

namespace runnel {

using TablePointer = std::shared_ptr<Table>;

// `reserved` holds a dense table's empty key and, but for the first version of the op, its deleted key.
Table::Spec ReadSpec(const AttrReader& node, std::string_view op, std::string name, Inputs reserved);

}  // namespace runnel
