// Holds a plan's reverse-mode gradients against central differences.
#include <algorithm>
#include <cmath>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/status.h"
#include "frontends/tensorflow/request.h"
#include "runnel/derivatives.h"
#include "runnel/testing.h"
#include "testing/tensors.h"

namespace runnel {
namespace {

class GradientCheck {
 public:
  GradientCheck(Plan plan, std::vector<Tensor> inputs) : plan_(std::move(plan)), inputs_(std::move(inputs)) {}

  absl::Status Run(std::optional<double> tolerance) {
    ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, plan_.RunInOrder(inputs_));
    std::vector<Tensor> args = inputs_;
    for (const Tensor& output : outputs) {
      if (kComplex.contains(output.dtype())) return Unimplemented("a complex output cannot be checked");
      weights_.emplace_back();
      if (!kDifferentiable.contains(output.dtype())) continue;
      // Unequal weights, so that errors in different elements do not cancel.
      args.push_back(weights_.back() = RandomTensor(output.dtype(), output.shape(), args.size(), 0.5, 1.5));
    }
    is_precise_ = std::none_of(args.begin(), args.end(), [](const Tensor& arg) {
      return (kHalves | DType::kFloat32).contains(arg.dtype());
    });
    ASSIGN_OR_RETURN(const std::vector<Tensor> results, CompileVjp(plan_).RunInOrder(args));
    auto gradient = results.begin() + std::ssize(outputs);
    bool has_checked = false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (kFloating.contains(inputs_[i].dtype())) {
        RETURN_IF_ERROR(CheckInput(i, *gradient, tolerance.value_or(is_precise_ ? 1e-6 : 1e-2)));
        has_checked = true;
      }
      if (kDifferentiable.contains(inputs_[i].dtype())) ++gradient;
    }
    return has_checked ? absl::OkStatus() : Invalid("no input is float32 or float64");
  }

 private:
  absl::Status CheckInput(size_t input, const Tensor& gradient, double tolerance) const {
    constexpr int64_t kMostElements = 256;
    const Tensor& x = inputs_[input];
    const int64_t count = std::min(x.size(), kMostElements);
    for (int64_t sample = 0; sample < count; ++sample) {
      const int64_t index = sample * x.size() / count;
      const double at = RealAt(x, index), step = (is_precise_ ? 1e-5 : 5e-3) * std::max(1.0, std::abs(at));
      ASSIGN_OR_RETURN(const double above, WeightedSum(input, index, at + step));
      ASSIGN_OR_RETURN(const double below, WeightedSum(input, index, at - step));
      const double slope = (above - below) / (2 * step), found = RealAt(gradient, index);
      if (std::abs(found - slope) <= tolerance * (1 + std::abs(slope))) continue;
      return Invalid("the gradient of ", plan_.inputs()[input].name, PositionOf(index, x.shape()), " is ",
                     found, ", but differences give ", slope);
    }
    return absl::OkStatus();
  }

  // Of the outputs, with one element of one input replaced.
  absl::StatusOr<double> WeightedSum(size_t input, int64_t index, double value) const {
    const Tensor& x = inputs_[input];
    std::vector<Tensor> args = inputs_;
    ASSIGN_OR_RETURN(args[input], Tensor::Zeros(x.dtype(), x.shape()));
    CopyElements(x, 0, args[input], 0, x.size());
    CopyElements(ScalarOf(x.dtype(), value), 0, args[input], index, 1);
    ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, plan_.RunInOrder(args));
    double sum = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!weights_[i].has_value()) continue;
      if (outputs[i].shape() != weights_[i].shape()) return Invalid("a small step changes an output's shape");
      for (int64_t j = 0; j < outputs[i].size(); ++j) sum += RealAt(outputs[i], j) * RealAt(weights_[i], j);
    }
    return sum;
  }

  const Plan plan_;
  const std::vector<Tensor> inputs_;
  std::vector<Tensor> weights_;  // No value for an output that has no gradient.
  bool is_precise_ = false;
};

}  // namespace

Expectation<Plan> HasCorrectGradientsAt(std::vector<Tensor> inputs, std::optional<double> tolerance) {
  return {"has gradients that agree with central differences",
          [inputs = std::move(inputs), tolerance](const Plan& plan) {
            const absl::Status status = GradientCheck(plan, inputs).Run(tolerance);
            return status.ok() ? "" : Cat("where ", status.message());
          }};
}

void PrintTo(const Plan& plan, std::ostream* out) {
  *out << "a plan from (" << ListTensors(plan.inputs()) << ") to (" << ListTensors(plan.outputs()) << ")";
}

}  // namespace runnel
