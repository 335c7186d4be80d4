// The op set.
#pragma once

#include "runnel/export.h"

namespace runnel {

class OpRegistry;

// Families register by these calls, so that a static link cannot drop one.
void RegisterBuiltinOps(OpRegistry& ops);

void RegisterArrayOps(OpRegistry& ops);
void RegisterAudioOps(OpRegistry& ops);
void RegisterCheckpointOps(OpRegistry& ops);
void RegisterDataOps(OpRegistry& ops);
void RegisterFlowOps(OpRegistry& ops);
void RegisterImageOps(OpRegistry& ops);
void RegisterLinalgOps(OpRegistry& ops);
void RegisterListOps(OpRegistry& ops);
void RegisterMathOps(OpRegistry& ops);
void RegisterMessageOps(OpRegistry& ops);
void RegisterNnOps(OpRegistry& ops);
void RegisterRandomOps(OpRegistry& ops);
void RegisterStateOps(OpRegistry& ops);
void RegisterTextOps(OpRegistry& ops);
void RegisterTokenizerOps(OpRegistry& ops);

}  // namespace runnel
