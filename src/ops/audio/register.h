// The files of the family, each of which registers its own ops.
#pragma once

namespace runnel {

class OpRegistry;

void RegisterSpectralFeatureOps(OpRegistry& ops);
void RegisterWavOps(OpRegistry& ops);

}  // namespace runnel
