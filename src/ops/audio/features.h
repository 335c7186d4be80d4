// What features.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"

namespace runnel {

int64_t SizeAttr(const AttrReader& node, std::string_view name, int64_t least);

}  // namespace runnel
