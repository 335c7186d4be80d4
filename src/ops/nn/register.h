// The files of the family, each of which registers its own ops.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterConvKernels(OpRegistry& ops);
void RegisterCtcOps(OpRegistry& ops);
void RegisterFractionalPoolOps(OpRegistry& ops);
void RegisterMorphologyOps(OpRegistry& ops);
void RegisterNormalizations(OpRegistry& ops);
void RegisterPoolOps(OpRegistry& ops);
void RegisterSoftmaxOps(OpRegistry& ops);
void RegisterTopKOps(OpRegistry& ops);

}  // namespace runnel
