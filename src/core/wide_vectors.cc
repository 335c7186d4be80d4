#include "core/wide_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/wide_vectors.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.
#include <hwy/highway.h>

namespace runnel::HWY_NAMESPACE {

int TargetVectorBytes() {
  return HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2 ? HWY_MAX_BYTES : kNarrowVectorBytes;
}

}  // namespace runnel::HWY_NAMESPACE

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(TargetVectorBytes);

int WidestVectorBytes() { return HWY_DYNAMIC_DISPATCH(TargetVectorBytes)(); }

}  // namespace runnel
#endif
