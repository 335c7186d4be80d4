#include "ops/families.h"

namespace runnel {

void RegisterAudioOps(OpRegistry& /*ops*/) {}

}  // namespace runnel
