// The ops that ask for a derivative, or mark where one is taken.
#include "graph/define.h"
#include "ops/flow/flow.h"

namespace runnel {
namespace {

// "Opaque" is its input, of which no pass knows the value.
struct Opaque {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<TensorType> Infer(const Operand& x, Operands /*others*/) {
    return TensorType{x.dtype, x.shape, x.contents ? std::make_shared<TensorType>(*x.contents) : nullptr};
  }
  static absl::Status Run(Context& /*context*/, Tensor x, Inputs /*others*/, Tensor& out) {
    out = std::move(x);
    return absl::OkStatus();
  }
};

// "Watch" and "Alias" are their first input. The gradient driver gives their cotangent to their last.
struct Marker : Opaque {
  static Values Simplify(const Values& inputs) {
    return inputs[0].builder().options().keep_gradient_marks ? Values() : Values{inputs[0]};
  }
};

}  // namespace

void RegisterDerivativeOps(OpRegistry& ops) {
  ops.Core<Marker>(OpId::kWatch);
  ops.Core<Marker>(OpId::kAlias);
  ops.Core<Opaque>(OpId::kOpaque);
}

}  // namespace runnel
