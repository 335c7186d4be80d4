#include "devices/cpu/cpu_device.h"

#include <hwy/targets.h>

#include "devices/cpu/claims.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/recurrent/matchers.h"
#include "devices/cpu/scalar/matchers.h"
#include "devices/cpu/vector/matchers.h"

namespace runnel {
namespace {

class CpuDevice final : public Device {
 public:
  std::string_view name() const override { return "cpu"; }
  std::string Description() const override {
    return std::string("vector kernels for ") + hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
  }
  bool Supports(std::string_view /*op*/) const override { return true; }

  absl::StatusOr<std::vector<Cluster>> Claim(const Graph& graph, Context& context) override {
    cpu::Claims claims(graph, context);
    cpu::ClaimScans(claims);
    cpu::dense::ClaimDense(claims, weights_);
    cpu::ClaimNormalizations(claims);
    cpu::ClaimReductions(claims);
    cpu::ClaimTransposes(claims);
    cpu::ClaimScalars(claims);
    cpu::ClaimElementwise(claims);
    return claims.Release();
  }

 private:
  cpu::dense::WeightCache weights_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice() { return std::make_unique<CpuDevice>(); }

}  // namespace runnel
