// Lowerings onto the ops of ops/state/optimizers.cc.
#include "ops/state/optimizers.h"

#include <algorithm>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/state/resources.h"
#include "ops/state/optimizer_rules.h"

namespace runnel {
namespace {

// The settings that TensorFlow refuses.
void CheckSettings(const SourceNode& node, const Optimizer& optimizer, bool flag) {
  const bool ftrl = optimizer.name.starts_with("Ftrl");
  if (!ftrl && optimizer.name != "ProximalAdagrad") return;
  const Value zero = ScalarLike(node.input("lr"), 0);
  const auto require_not_negative = [&](std::string_view name) {
    Check(GreaterEqual(node.input(name), zero), Cat(name, " must not be negative"));
  };
  flag ? require_not_negative("lr") : Check(Greater(node.input("lr"), zero), "lr must be positive");
  require_not_negative("l1");
  require_not_negative("l2");
  if (optimizer.name == "FtrlV2") require_not_negative("l2_shrinkage");
  if (ftrl) Check(LessEqual(node.input("lr_power"), zero), "lr_power must not be positive");
}

// The gradient lies among the settings, and a sparse step's indices follow it.
int GradientPosition(const SourceNode& node, const Optimizer& optimizer, bool sparse) {
  if (optimizer.name.starts_with("Ftrl") || optimizer.name == "AdagradDA") return optimizer.slots;
  if (optimizer.name.ends_with("Momentum")) return optimizer.slots + 1;
  return static_cast<int>(node.inputs().size()) - (sparse ? 2 : 1);
}

Values LowerStep(SourceNode& node, const Optimizer& optimizer, bool sparse) {
  const DType dtype = node.Type("T");
  Require(kDifferentiable.contains(dtype), "an optimizer cannot train ", dtype);
  const DType wide = kHalves.contains(dtype) ? DType::kFloat32 : dtype;
  const bool flag = optimizer.flag_attr != nullptr && node.Bool(optimizer.flag_attr);
  CheckSettings(node, optimizer, flag);

  const int grad_at = GradientPosition(node, optimizer, sparse);
  const Value grad = node.input(grad_at);
  Values operands(node.inputs().begin(), node.inputs().begin() + optimizer.slots);
  operands.push_back(grad);
  for (int i = optimizer.slots; i < std::ssize(node.inputs()); ++i) {
    if (i != grad_at && (!sparse || i != grad_at + 1)) operands.push_back(Cast(node.input(i), wide));
  }
  if (sparse) operands.push_back(node.input(grad_at + 1));

  node.builder().AddHost("ApplyOptimizer", operands, {{"optimizer", optimizer.name}, {"flag", flag}});
  return UpdatedReference(node);
}

}  // namespace

void AddOptimizersLowerings(Lowerings& ops) {
  const auto is_among = [](std::string_view name, std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  for (const Optimizer& optimizer : Optimizers()) {
    const std::string_view name = optimizer.name;
    const bool only_dense =
        is_among(name, {"AdaMax", "Adam", "AdamWithAmsgrad", "AddSign", "GradientDescent", "PowerSign"});
    const bool only_resource = is_among(name, {"AdamWithAmsgrad", "KerasMomentum"});
    for (const bool sparse : {false, true}) {
      if (sparse && only_dense) continue;
      const auto lower = [rule = &optimizer, sparse](SourceNode& node) {
        return LowerStep(node, *rule, sparse);
      };
      const std::string op = Cat(sparse ? "SparseApply" : "Apply", name);
      ops.Lower("Resource" + op, lower);
      if (!only_resource) ops.Lower(op, lower);
    }
  }
}

}  // namespace runnel
