#include "devices/cpu/cpu_device.h"

#include <hwy/targets.h>

#include "absl/strings/match.h"
#include "core/status.h"
#include "devices/cpu/claims.h"
#include "devices/cpu/dense/byte_tiles.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/recurrent/matchers.h"
#include "devices/cpu/scalar/matchers.h"
#include "devices/cpu/vector/matchers.h"

namespace runnel {
namespace {

const char* NameOf(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  return target == HWY_SCALAR || target == HWY_EMU128 ? "portable" : hwy::TargetName(target);
}

class CpuDevice final : public Device {
 public:
  std::string_view name() const override { return "cpu"; }
  std::string Description() const override {
    return std::string("vector kernels for ") + NameOf(hwy::SupportedAndGeneratedTargets().front());
  }
  bool Supports(OpId op) const override { return !TraitsOf(op).device_only; }

  absl::StatusOr<std::vector<Cluster>> Claim(const Graph& graph, Context& /*context*/) override {
    cpu::Claims claims(graph);
    cpu::ClaimScans(claims, weights_);
    cpu::dense::ClaimDense(claims, weights_);
    cpu::ClaimNormalizations(claims);
    // The parts of a composite that is left can fuse with their neighbours once it is inlined.
    for (int id = 0; id < claims.size(); ++id) {
      if (claims.node(id).op.traits().composite && !claims.is_taken(id)) return claims.Release();
    }
    cpu::ClaimMagnitudes(claims);
    cpu::ClaimSegments(claims);
    cpu::ClaimTransposes(claims);
    cpu::ClaimScalars(claims);
    cpu::ClaimElementwise(claims);
    cpu::ClaimReductions(claims);
    return claims.Release();
  }

 private:
  cpu::dense::WeightCache weights_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice() { return std::make_unique<CpuDevice>(); }

void LimitInstructionSets(std::string_view widest) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    // Wider targets have lower bits.
    if (!absl::EqualsIgnoreCase(ToAbsl(widest), NameOf(target))) continue;
    hwy::DisableTargets(target - 1);
    cpu::dense::AvoidMatrixTiles();
  }
}

}  // namespace runnel
