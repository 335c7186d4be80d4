// Reductions and softmax.
#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/reducer.h"
#include "devices/cpu/vector/singles.h"

namespace runnel::cpu {
namespace {

class ReduceKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& graph, const Node& node) {
    std::optional<Reducer> reducer = Reducer::Of(graph, node);
    return reducer ? std::make_shared<ReduceKernel>(node, *std::move(reducer)) : nullptr;
  }

  ReduceKernel(const Node& node, Reducer reducer) : portable_(node.kernel), reducer_(std::move(reducer)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (inputs[0].size() == 0) return portable_->Run(context, inputs, outputs);
    ASSIGN_OR_RETURN(outputs[0], reducer_.Run(context, std::move(inputs[0])));
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Kernel> portable_;
  Reducer reducer_;
};

class SoftmaxKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& /*graph*/, const Node& node) {
    return std::make_shared<SoftmaxKernel>(node);
  }

  explicit SoftmaxKernel(const Node& node)
      : portable_(node.kernel), is_logarithm_(node.op == OpId::kLogSoftmax) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const Tensor& x = inputs[0];
    if (x.size() == 0 || x.rank() == 0) return portable_->Run(context, inputs, outputs);
    ASSIGN_OR_RETURN(outputs[0], ReuseOrAllocate(context, x));
    const int64_t columns = x.shape().back(),
                  row_bytes = columns * static_cast<int64_t>(ElementSize(x.dtype()));
    constexpr double kRowNanoseconds = 15, kByteNanoseconds = 0.075;
    context.ParallelFor(x.size() / columns,
                        kRowNanoseconds + kByteNanoseconds * static_cast<double>(row_bytes),
                        [&](int64_t begin, int64_t end) {
                          SoftmaxRows({end - begin, columns, x.dtype(), is_logarithm_},
                                      x.data<std::byte>() + begin * row_bytes,
                                      outputs[0].mutable_data<std::byte>() + begin * row_bytes);
                        });
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Kernel> portable_;
  bool is_logarithm_;
};

}  // namespace

void ClaimReductions(Claims& claims) {
  ClaimSingles(claims, OpId::kReduce, "reduce", kFloating, ReduceKernel::Make);
  ClaimSingles(claims, OpId::kSoftmax, "softmax", kFloating, SoftmaxKernel::Make);
  ClaimSingles(claims, OpId::kLogSoftmax, "log-softmax", kFloating, SoftmaxKernel::Make);
}

}  // namespace runnel::cpu
