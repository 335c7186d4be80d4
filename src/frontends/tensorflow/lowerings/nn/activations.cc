// Activations as elementwise formulas, and the ops with which TensorFlow's graphs spell their gradients.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

constexpr double kSeluScale = 1.0507009873554804934193349852946;
constexpr double kSeluScaleAlpha = 1.7580993408473768599402175208123;

Value IsPositive(Value x) { return Greater(x, ScalarLike(x, 0)); }
Value IsNegative(Value x) { return Less(x, ScalarLike(x, 0)); }
Value Square(Value x) { return x * x; }

struct Activation {
  std::string_view name;
  DTypeSet dtypes;
  Value (*apply)(Value x);
  // Also the op of that name with "Grad" after it.
  Value (*grad)(Value dy, Value x_or_y);
  // Preferred where it is enough, since it leaves the input free to be overwritten, or fused away.
  bool grad_reads_output;
};

constexpr Activation kActivations[] = {
    {"Relu", kReal, [](Value x) { return Maximum(x, 0); },
     [](Value dy, Value y) { return KeepWhere(IsPositive(y), dy); }, true},
    {"Relu6", kReal, [](Value x) { return Minimum(Maximum(x, 0), 6); },
     [](Value dy, Value y) { return KeepWhere(And(IsPositive(y), Less(y, ScalarLike(y, 6))), dy); }, true},
    {"Elu", kFloating, [](Value x) { return Select(IsNegative(x), Expm1(x), x); },
     [](Value dy, Value y) { return Select(IsNegative(y), dy * (y + 1), dy); }, true},
    {"Selu", kFloating,
     [](Value x) { return Select(IsNegative(x), Expm1(x) * kSeluScaleAlpha, x * kSeluScale); },
     [](Value dy, Value y) { return Select(IsNegative(y), dy * (y + kSeluScaleAlpha), dy * kSeluScale); },
     true},
    {"Softplus", kFloating, [](Value x) { return Maximum(x, 0) + Log1p(Exp(-Abs(x))); },
     [](Value dy, Value x) { return dy * Sigmoid(x); }, false},
    {"Softsign", kFloating, [](Value x) { return x / (Abs(x) + 1); },
     [](Value dy, Value x) { return dy / Square(Abs(x) + 1); }, false},
};

Value LowerActivation(const Activation& activation, Value x) {
  RequireDType(x, activation.dtypes);
  return x.builder().WithGradient({x}, {activation.apply(x)}, [&activation](Backward& backward) {
    const Value read = activation.grad_reads_output ? backward.output() : backward.input(0);
    backward.Add(0, activation.grad(backward.cotangent(), read));
  })[0];
}

// The second input of a gradient op, whose two inputs have one shape.
Value SecondInput(const SourceNode& node, DTypeSet dtypes) {
  RequireDType(node.input(0), dtypes);
  return EnsureAlike(node.input(1), node.input(0));
}

// x where `sign` is positive, and a multiple of it elsewhere.
Value Leak(const SourceNode& node, Value x, Value sign) {
  RequireDType(x, kFloating);
  return Select(IsPositive(sign), x, x * node.Float("alpha"));
}

}  // namespace

void AddActivationsLowerings(Lowerings& ops) {
  const LowerOptions widens = {.widens = true};
  for (const Activation& activation : kActivations) {
    const auto lower = [&activation](Value x) { return LowerActivation(activation, x); };
    const auto lower_grad = [&activation](SourceNode& node) {
      return activation.grad(node.input(0), SecondInput(node, activation.dtypes));
    };
    ops.Lower(activation.name, lower, widens);
    ops.Lower(Cat(activation.name, "Grad"), lower_grad, widens);
  }
  const auto leaky_relu = [](SourceNode& node) { return Leak(node, node.input(0), node.input(0)); };
  const auto leaky_relu_grad = [](SourceNode& node) {
    return Leak(node, node.input(0), SecondInput(node, kFloating));
  };
  ops.Lower("LeakyRelu", leaky_relu, widens);
  ops.Lower("LeakyReluGrad", leaky_relu_grad, widens);
}

}  // namespace runnel
