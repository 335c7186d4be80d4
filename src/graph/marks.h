// Ops that the Builder makes itself, outside the registry, because they hold code or exist only for it.
#pragma once

#include <memory>
#include <vector>

#include "core/plan_cache.h"
#include "graph/builder.h"
#include "graph/op_kernel.h"

namespace runnel {

// "CustomGradient": its inputs are some outputs, which it passes on, and then the inputs that they came from.
class CustomGradientOp final : public OpKernel {
 public:
  CustomGradientOp(const Values& outputs, GradientRule rule);
  const GradientRule& rule() const { return rule_; }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override;
  absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const override;
  Values Simplify(const Values& /*inputs*/) const override { return {}; }
  void Grad(Backward& backward) const override;

 private:
  GradientRule rule_;
};

// "Deferred": a piece of graph that is built once its Needs are met, which running always does.
class DeferredOp final : public OpKernel {
 public:
  DeferredOp(Needs needs, std::vector<DType> outputs, Recipe recipe, std::shared_ptr<const Origin> origin);
  const Needs& needs() const { return needs_; }
  const Recipe& recipe() const { return recipe_; }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Outputs outputs) const override;
  absl::Status Infer(Operands /*inputs*/, std::span<TensorType> /*outputs*/) const override { return {}; }
  Values Simplify(const Values& /*inputs*/) const override { return {}; }
  void Grad(Backward& /*backward*/) const override {}

 private:
  static constexpr size_t kMostPlans = 32;
  struct Key {
    bool operator==(const Key& other) const;

    std::vector<TensorType> types;
    std::vector<Tensor> constants;  // In the order of Needs::constants.
  };
  absl::StatusOr<std::shared_ptr<const Kernel>> Build(const Key& key, Context& context) const;
  absl::StatusOr<std::shared_ptr<const Kernel>> PlanFor(Inputs inputs, Context& context) const;

  const Needs needs_;
  const Recipe recipe_;
  const std::shared_ptr<const Origin> origin_;
  mutable PlanCache<Key, Kernel> plans_{kMostPlans};
};

// The node that Builder::KeepErrors leaves in a graph, for a value that nothing else needs.
Node KeepOfErrors(Edge edge, std::shared_ptr<const Origin> origin);

}  // namespace runnel
