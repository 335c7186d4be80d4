// The state that a pipeline's functions keep in the session: random streams, variables and tables.
#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

// Of the function and all that it calls, those of the stages that it makes included.
StateUse StateUseOf(const SourceFunction& function);

// Saves or restores it, once no function is running. Throws StatusError.
void CheckpointFunctionState(Archive& archive, const Dataset& root);

}  // namespace runnel::data
