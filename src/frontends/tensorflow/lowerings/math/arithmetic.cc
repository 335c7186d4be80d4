// Lowerings onto the ops of ops/math/arithmetic.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

Value LowerAddN(SourceNode& node) {
  Value sum = node.input(0);
  for (const Value term : std::span(node.inputs()).subspan(1)) {
    sum = sum + (term.dtype() == DType::kVariant ? term : EnsureAlike(term, sum));
  }
  return sum;
}

Value LowerTruncateDiv(Value a, Value b) {
  const Value quotient = a / b;
  if (!kFloating.contains(a.dtype())) return quotient;
  return Select(Less(quotient, ScalarLike(a, 0)), Ceil(quotient), Floor(quotient));
}

Value LowerClipByValue(Value x, Value low, Value high) {
  low = EnsureAlike(low, x, {.or_scalar = true});
  high = EnsureAlike(high, x, {.or_scalar = true});
  if (!kComplex.contains(x.dtype())) return Maximum(Minimum(x, high), low);
  return Complex(LowerClipByValue(Real(x), Real(low), Real(high)),
                 LowerClipByValue(Imag(x), Imag(low), Imag(high)));
}

Value LowerCross(Value a, Value b) {
  const Value sizes = IntsConst(a.builder(), {1, 1, 1});
  const Values u = Split(a, -1, 3, sizes);
  const Values v = Split(EnsureAlike(b, a), -1, 3, sizes);
  return Concat({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, -1);
}

}  // namespace

void AddArithmeticLowerings(Lowerings& ops) {
  LowerTo(ops, "ComplexAbs", OpId::kAbs);
  ops.Lower("Conj", [](Value x) { return Conj(x); });
  ops.Lower("Angle", [](Value x) { return Apply(OpId::kAtan2, {Imag(x), Real(x)}); });

  LowerTo(ops, "AddV2", OpId::kAdd);
  LowerTo(ops, "RealDiv", OpId::kDiv);
  LowerTo(ops, "Mod", OpId::kRem);
  LowerTo(ops, "TruncateMod", OpId::kRem);
  LowerTo(ops, "Rint", OpId::kRound);
  ops.Lower("Round", [](Value x) { return kIntegers.contains(x.dtype()) ? x : Round(x); });
  ops.Lower("AddN", LowerAddN, {.widens = true});
  ops.Lower("AccumulateNV2", LowerAddN, {.widens = true});
  ops.Lower("TruncateDiv", LowerTruncateDiv, {.widens = true});
  ops.Lower("ClipByValue", LowerClipByValue, {.widens = true});
  ops.Lower("Cross", LowerCross, {.widens = true});
  ops.Lower("MulNoNan", MulNoNan, {.widens = true});
  ops.Lower("DivNoNan", DivNoNan, {.widens = true});
  ops.Lower("Square", [](Value x) { return x * x; }, {.widens = true});
  ops.Lower("SquaredDifference",
            [](Value a, Value b) {
              const Value difference = a - b;
              return Conj(difference) * difference;
            },
            {.widens = true});
  for (const OpId id : {OpId::kNeg, OpId::kAdd, OpId::kSub, OpId::kMul, OpId::kDiv, OpId::kFloorDiv,
                        OpId::kFloorMod, OpId::kPow, OpId::kMaximum, OpId::kMinimum, OpId::kAbs, OpId::kSign,
                        OpId::kFloor, OpId::kCeil, OpId::kReal, OpId::kImag, OpId::kComplex})
    LowerTo(ops, NameOf(id), id);
}

}  // namespace runnel
