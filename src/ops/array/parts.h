// The parts of the array family, each of which registers the ops of one file.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterReshapeOps(OpRegistry& ops);
void RegisterRearrangeOps(OpRegistry& ops);
void RegisterSliceOps(OpRegistry& ops);
void RegisterStridedSliceOps(OpRegistry& ops);
void RegisterGatherOps(OpRegistry& ops);

}  // namespace runnel
