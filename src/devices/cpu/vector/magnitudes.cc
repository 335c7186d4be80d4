// The absolute value of complex64, which every spectrogram takes.
#include "core/status.h"
#include "devices/cpu/vector/convert.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/singles.h"

namespace runnel::cpu {
namespace {

class MagnitudeKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& graph, const Node& node) {
    return graph.type(node.inputs[0]).dtype == DType::kComplex64 ? std::make_shared<MagnitudeKernel>()
                                                                 : nullptr;
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    constexpr double kNanosecondsEach = 0.5;
    ASSIGN_OR_RETURN(outputs[0], context.Allocate(DType::kFloat32, inputs[0].shape()));
    context.ParallelFor(inputs[0].size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      Magnitudes(inputs[0].data<std::complex<float>>() + begin, end - begin,
                 outputs[0].mutable_data<float>() + begin);
    });
    return absl::OkStatus();
  }
};

}  // namespace

void ClaimMagnitudes(Claims& claims) {
  ClaimSingles(claims, OpId::kAbs, "magnitude", DType::kFloat32, MagnitudeKernel::Make);
}

}  // namespace runnel::cpu
