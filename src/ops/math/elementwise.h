// Defining elementwise core ops. Each is a struct, registered with DefineElementwise:
//
//   static constexpr DTypeSet kTypes;             The dtype that all inputs share. Halves count as float32.
//   template <class T> static R Apply(T a, ...);  One to three elements. R gives the output's dtype.
//
// and any of these:
//
//   static constexpr float kNanoseconds;          The cost of an Apply that is too slow to vectorise.
//   static absl::Status Check(Inputs inputs);     Rejects values.
//   static Value Simplify(const Values& inputs);  A cheaper equal, or no value.
//   static Value Grad(Value x, Value y, Value dy);
//   static Values Grad(Value a, Value b, Value y, Value dy);  In y's shape; no value stands for zero.
//   static constexpr bool kFlat = true;           The gradient is zero.
#pragma once

#include "graph/define.h"
#include "ops/math/map_elements.h"

namespace runnel {

struct ElementwiseRule {
  int arity = 0;
  ElementLoop (*parse)(NodeSpec&) = nullptr;
  absl::Status (*check)(Inputs) = nullptr;
  Value (*simplify)(const Values&) = nullptr;
  // The inputs' cotangents, before they are summed to the inputs' shapes.
  Values (*grad)(const Values& inputs, Value y, Value dy) = nullptr;
};

// `rule` must outlive the op.
std::shared_ptr<OpKernel> ParseElementwise(NodeSpec& node, const ElementwiseRule& rule);
// Throws unless all the inputs have one dtype of the set.
DType CommonDType(const NodeSpec& node, DTypeSet allowed);

// Whether `value` is a real constant whose elements all equal `number`, the sign of a float's zero included.
bool IsAllNumber(Value value, double number);

template <const ElementwiseRule& kRule>
OpDef ElementwiseDef() {
  return {.has_gradient = kRule.grad != nullptr,
          .parse = [](NodeSpec& node) { return ParseElementwise(node, kRule); }};
}

namespace elementwise_internal {

template <class F>
ElementLoop Parse(NodeSpec& node) {
  ElementLoop loop;
  OrThrow(Dispatch<F::kTypes>(CommonDType(node, F::kTypes), [&]<class T>() {
    if constexpr (requires { F::kNanoseconds; }) {
      loop = LoopOf<&F::template Apply<T>, false>(F::kNanoseconds);
    } else {
      loop = LoopOf<&F::template Apply<T>, true>();
    }
  }));
  return loop;
}

template <class F>
constexpr ElementwiseRule MakeRule() {
  using Sample =
      std::conditional_t<F::kTypes.contains(DType::kFloat32), float,
                         std::conditional_t<F::kTypes.contains(DType::kInt32), int32_t, std::complex<float>>>;
  constexpr auto kApply = &F::template Apply<Sample>;
  constexpr int kArity = map_elements_internal::Signature<std::remove_const_t<decltype(kApply)>>::kArity;
  ElementwiseRule rule = {.arity = kArity, .parse = Parse<F>};
  if constexpr (requires { &F::Check; }) rule.check = F::Check;
  if constexpr (requires { &F::Simplify; }) rule.simplify = F::Simplify;
  if constexpr (requires { F::kFlat; }) {
    rule.grad = [](const Values&, Value, Value) { return Values(); };
  } else if constexpr (requires { &F::Grad; }) {
    rule.grad = [](const Values& inputs, Value y, Value dy) -> Values {
      if constexpr (kArity == 1) {
        return {F::Grad(inputs[0], y, dy)};
      } else if constexpr (kArity == 2) {
        return F::Grad(inputs[0], inputs[1], y, dy);
      } else {
        return F::Grad(inputs[0], inputs[1], inputs[2], y, dy);
      }
    };
  }
  return rule;
}

template <class F>
inline constexpr ElementwiseRule kRuleOf = MakeRule<F>();

}  // namespace elementwise_internal

template <class F>
void DefineElementwise(OpRegistry& ops, OpId id) {
  ops.Define(id, ElementwiseDef<elementwise_internal::kRuleOf<F>>());
}

// The same for a rarer function, which no device takes, under TensorFlow's name.
template <class F>
void DefineHostElementwise(OpRegistry& ops, std::string_view name) {
  ops.DefineHost(name, {.widens = true, .elementwise = true},
                 ElementwiseDef<elementwise_internal::kRuleOf<F>>());
}

// Adds the cotangents, each summed to its input's shape. No value stands for zero.
void AddBroadcastCotangents(Backward& backward, const Values& cotangents);

// `y`, an elementwise function of `inputs`, with a gradient that is not that of its parts.
Value WithElementwiseGradient(const Values& inputs, Value y,
                              Values (*grad)(const Values& inputs, Value y, Value dy));

}  // namespace runnel
