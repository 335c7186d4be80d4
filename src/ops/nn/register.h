// The files of the family, each of which registers its own ops.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterActivations(OpRegistry& ops);
void RegisterConvKernels(OpRegistry& ops);
void RegisterConvLowerings(OpRegistry& ops);
void RegisterCtcOps(OpRegistry& ops);
void RegisterDataFormatOps(OpRegistry& ops);
void RegisterFractionalPoolOps(OpRegistry& ops);
void RegisterMorphologyOps(OpRegistry& ops);
void RegisterNormalizations(OpRegistry& ops);
void RegisterPoolOps(OpRegistry& ops);
void RegisterRecurrentOps(OpRegistry& ops);
void RegisterSoftmaxOps(OpRegistry& ops);
void RegisterTopKOps(OpRegistry& ops);

}  // namespace runnel
