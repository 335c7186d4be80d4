// The files of the family, each of which registers its own ops.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterBoxOps(OpRegistry& ops);
void RegisterColorOps(OpRegistry& ops);
void RegisterCropOps(OpRegistry& ops);
void RegisterImageCodecOps(OpRegistry& ops);
void RegisterPatchOps(OpRegistry& ops);
void RegisterResizeOps(OpRegistry& ops);
void RegisterSuppressionOps(OpRegistry& ops);
void RegisterWarpOps(OpRegistry& ops);

}  // namespace runnel
