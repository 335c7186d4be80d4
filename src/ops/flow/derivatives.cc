// The ops that ask for a derivative, or mark where one is taken.
#include <numeric>

#include "graph/define.h"
#include "graph/gradient/gradient.h"
#include "graph/import.h"
#include "ops/flow/flow.h"

namespace runnel {
namespace {

// "Watch" and "Alias" are their first input. The gradient driver gives their cotangent to their last.
struct Marker {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<TensorType> Infer(const Operand& x, Operands /*others*/) {
    return TensorType{x.dtype, x.shape, x.contents ? std::make_shared<TensorType>(*x.contents) : nullptr};
  }
  static absl::Status Run(Context& /*context*/, Tensor x, Inputs /*others*/, Tensor& out) {
    out = std::move(x);
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    return inputs[0].builder().options().keep_gradient_marks ? Values() : Values{inputs[0]};
  }
};

// Its inputs are a function's arguments and then its results' cotangents.
Values LowerSymbolicGradient(SourceNode& node) {
  const size_t count = node.output_dtypes().size();
  Require(count <= node.inputs().size(), "it has more outputs than inputs");
  const auto first_seed = node.inputs().begin() + static_cast<int64_t>(count);
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  const auto call = [&](Builder& builder, const Values& args) {
    return ImportFunction(builder, node.Get<SourceFunction>("f"), args);
  };
  const auto seeds = [&](const Values& /*outputs*/) { return Values(first_seed, node.inputs().end()); };
  return Vjp(node.builder(), call, Values(node.inputs().begin(), first_seed), all, seeds).Gradients();
}

}  // namespace

void RegisterDerivativeOps(OpRegistry& ops) {
  // As a read, a watched value is never folded into, or merged with, another.
  ops.Core<Marker>("Watch", {.effect = Effect::kReads});
  ops.Core<Marker>("Alias");
  ops.Lower("SymbolicGradient", LowerSymbolicGradient);
}

}  // namespace runnel
