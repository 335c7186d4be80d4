// Lowerings onto the ops of ops/math/transcendental.cc.
#include "ops/math/transcendental.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/math/elementwise.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

Value ReciprocalGrad(Value y, Value dy) {
  return WithElementwiseGradient(
      {y, dy}, ZeroWhere(IsZero(dy), -dy * Conj(y * y)), [](const Values& in, Value, Value ddx) {
        return Values{-2 * Conj(ddx) * in[1] * Conj(in[0]), ReciprocalGrad(Conj(in[0]), ddx)};
      });
}

Value Reciprocal(Value x) {
  return WithElementwiseGradient(
      {x}, 1 / x, [](const Values&, Value y, Value dy) { return Values{ReciprocalGrad(y, dy)}; });
}

// x / y, x log(y) and x log(1 + y), but zero wherever x is zero.
Value Xdivy(Value x, Value y) {
  return WithElementwiseGradient({x, y}, ZeroWhere(IsZero(x), x / y), [](const Values& in, Value, Value dy) {
    const Value is_used = Cast(Not(IsZero(in[0])), dy.dtype());
    return Values{dy * Conj(Xdivy(is_used, in[1])), dy * Conj(Xdivy(-in[0], in[1] * in[1]))};
  });
}

Value Xlogy(Value x, Value y) {
  return WithElementwiseGradient({x, y}, ZeroWhere(IsZero(x), x * Log(y)),
                                 [](const Values& in, Value, Value dy) {
                                   return Values{dy * Conj(Log(in[1])), dy * Conj(Xdivy(in[0], in[1]))};
                                 });
}

Value Xlog1py(Value x, Value y) {
  return WithElementwiseGradient({x, y}, ZeroWhere(IsZero(x), x * Log1p(y)),
                                 [](const Values& in, Value, Value dy) {
                                   return Values{dy * Conj(Log1p(in[1])), dy * Conj(Xdivy(in[0], in[1] + 1))};
                                 });
}

void LowerGradOp(Lowerings& ops, std::string_view name, Value (*grad)(Value y, Value dy)) {
  ops.Lower(name, [grad](Value y, Value dy) { return grad(y, EnsureAlike(dy, y)); }, {.widens = true});
}

}  // namespace

void AddTranscendentalLowerings(Lowerings& ops) {
  for (const char* name : {"Reciprocal", "Inv"}) {
    ops.Lower(name, Reciprocal, {.widens = true});
    LowerGradOp(ops, Cat(name, "Grad"), ReciprocalGrad);
  }
  LowerGradOp(ops, "SqrtGrad", SqrtGrad);
  LowerGradOp(ops, "RsqrtGrad", RsqrtGrad);
  // These two ops leave it to their callers to conjugate y.
  LowerGradOp(ops, "TanhGrad", [](Value y, Value dy) { return TanhGrad(Conj(y), dy); });
  LowerGradOp(ops, "SigmoidGrad", [](Value y, Value dy) { return SigmoidGrad(Conj(y), dy); });
  ops.Lower("Xdivy", Xdivy, {.widens = true});
  ops.Lower("Xlogy", Xlogy, {.widens = true});
  ops.Lower("Xlog1py", Xlog1py, {.widens = true});
  for (const OpId id : {OpId::kSqrt,    OpId::kRsqrt, OpId::kExp,  OpId::kExpm1, OpId::kLog,   OpId::kLog1p,
                        OpId::kSin,     OpId::kCos,   OpId::kTan,  OpId::kAsin,  OpId::kAcos,  OpId::kAtan,
                        OpId::kSinh,    OpId::kCosh,  OpId::kTanh, OpId::kAsinh, OpId::kAcosh, OpId::kAtanh,
                        OpId::kSigmoid, OpId::kErf,   OpId::kErfc, OpId::kAtan2})
    LowerTo(ops, NameOf(id), id);
}

}  // namespace runnel
