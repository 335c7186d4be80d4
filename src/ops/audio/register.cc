#include "ops/audio/register.h"

#include "ops/families.h"

namespace runnel {

void RegisterAudioOps(OpRegistry& ops) {
  RegisterSpectralFeatureOps(ops);
  RegisterWavOps(ops);
}

}  // namespace runnel
