#pragma once

#include "frontends/tensorflow/lowering.h"

namespace runnel {

// Lowers TensorFlow's op `name`, and its old form "Batch<name>" if `has_batch_alias`. `build` sees ranked
// matrices in double precision, and its results are cast to the declared dtypes.
void LowerPrecisely(Lowerings& ops, std::string_view name, bool has_batch_alias,
                    Values (*build)(const SourceNode& node, const Values& inputs));

}  // namespace runnel
