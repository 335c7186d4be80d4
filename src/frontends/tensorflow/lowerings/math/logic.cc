// Lowerings onto the ops of ops/math/logic.cc.
#include <limits>

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// TensorFlow's first Select does not broadcast, but its condition may be a scalar or pick whole rows.
Value LowerSelect(Value condition, Value a, Value b) {
  b = EnsureAlike(b, a);
  op::EnsureAlike likeness = {.or_scalar = true};
  if (condition.rank() == 1 && a.rank() > 1) {
    condition = AppendAxes(condition, a.rank() - 1);
    likeness.ignored_axes = a.rank() - 1;
  }
  return Select(EnsureAlike(condition, a, likeness), a, b);
}

bool CertainlyBroadcast(const Shape& a, const Shape& b) {
  if (a.rank() == 0 || b.rank() == 0) return true;
  if (!a.has_rank() || !b.has_rank()) return false;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const int64_t x = a[a.rank() - back];
    const int64_t y = b[b.rank() - back];
    if (x != 1 && y != 1 && (x != y || !Known(x))) return false;
  }
  return true;
}

// Without "incompatible_shape_error", tensors that do not broadcast together are simply unequal.
Value LowerEquality(SourceNode& node) {
  const bool equal = node.op() == "Equal";
  const auto compare = equal ? Equal : NotEqual;
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (node.Bool("incompatible_shape_error") || a == b || CertainlyBroadcast(a.shape(), b.shape())) {
    return compare(a, b);
  }
  return node.builder().Defer({a, b}, {.shapes = true}, {DType::kBool},
                              [=](Builder& builder, const Values& args) {
                                return Values{Broadcast(args[0].shape(), args[1].shape()).ok()
                                                  ? compare(args[0], args[1])
                                                  : builder.Const(Tensor::Scalar(!equal))};
                              })[0];
}

Value LowerApproximateEqual(SourceNode& node) {
  const Value distance = Abs(node.input(0) - EnsureAlike(node.input(1), node.input(0)));
  return Less(distance, ScalarLike(distance, node.Float("tolerance")));
}

}  // namespace

void AddLogicLowerings(Lowerings& ops) {
  ops.Lower("Equal", LowerEquality);
  ops.Lower("NotEqual", LowerEquality);
  ops.Lower("ApproximateEqual", LowerApproximateEqual, {.widens = true});
  ops.Lower("Greater", [](Value a, Value b) { return Greater(a, b); });
  ops.Lower("GreaterEqual", [](Value a, Value b) { return GreaterEqual(a, b); });
  ops.Lower("IsInf",
            [](Value x) {
              Require(kFloating.contains(x.dtype()), "x must be floating-point, but it is ", x.dtype());
              return Equal(Abs(x), ScalarLike(x, std::numeric_limits<double>::infinity()));
            },
            {.widens = true});
  LowerTo(ops, "LogicalAnd", OpId::kAnd);
  LowerTo(ops, "LogicalOr", OpId::kOr);
  LowerTo(ops, "LogicalNot", OpId::kNot);
  LowerTo(ops, "BitwiseAnd", OpId::kAnd);
  LowerTo(ops, "BitwiseOr", OpId::kOr);
  LowerTo(ops, "BitwiseXor", OpId::kXor);
  LowerTo(ops, "Invert", OpId::kNot);
  LowerTo(ops, "SelectV2", OpId::kSelect);
  ops.Lower("Select", LowerSelect, {.needs = {.ranks = true}});
  for (const OpId id : {OpId::kLess, OpId::kLessEqual, OpId::kIsNan, OpId::kIsFinite, OpId::kLeftShift,
                        OpId::kRightShift, OpId::kPopulationCount})
    LowerTo(ops, NameOf(id), id);
}

}  // namespace runnel
