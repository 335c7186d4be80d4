#include <cmath>
#include <initializer_list>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

constexpr DTypeSet kFloats = kHalves | DType::kFloat32;
constexpr DTypeSet kOrdered = kFloats | kIntegers;
constexpr DTypeSet kNumbers = kOrdered | DType::kComplex64;

using Formula = Value (*)(const Site&);
using Spellings = std::initializer_list<std::pair<OpId, const char*>>;

// `formula` sees operands that all have the result's shape.
template <class F>
void AddBroadcasting(Rules& rules, OpId op, DTypeSet types, F formula) {
  const auto lower = [formula](const Site& site) {
    Site aligned = site;
    for (Value& input : aligned.inputs) input = site.emit.Broadcast(input, site.result().shape);
    return formula(aligned);
  };
  rules.Add(op, lower, types);
}

void AddDirect(Rules& rules, DTypeSet types, Spellings names) {
  for (const auto& entry : names) {
    AddBroadcasting(rules, entry.first, types, [op = entry.second](const Site& site) {
      return site.emit.Op(op, site.inputs, site.result());
    });
  }
}

Value IsNegative(Emitter& emit, const Value& x) { return emit.Compare("LT", x, emit.Like(x, 0)); }

Value Divide(const Site& site, std::string_view op) {
  Emitter& emit = site.emit;
  if (kIntegers.contains(site[1].dtype))
    site.Check(emit.Compare("NE", site[1], emit.Like(site[1], 0)), "integer division by zero");
  return emit.Map(op, site.inputs);
}

// Whether truncating division, which left this remainder, rounded up.
Value RoundedUp(Emitter& emit, const Value& remainder, const Value& divisor) {
  const Value signs_differ = emit.Map("xor", {IsNegative(emit, remainder), IsNegative(emit, divisor)});
  return emit.Map("and", {signs_differ, emit.Compare("NE", remainder, emit.Like(remainder, 0))});
}

Value FloorDiv(const Site& site) {
  Emitter& emit = site.emit;
  const Value quotient = Divide(site, "divide");
  if (kFloats.contains(quotient.dtype)) return emit.Map("floor", {quotient});
  const Value excess = RoundedUp(emit, emit.Map("remainder", site.inputs), site[1]);
  return emit.Map("subtract", {quotient, emit.Convert(excess, quotient.dtype)});
}

Value FloorMod(const Site& site) {
  Emitter& emit = site.emit;
  const Value remainder = Divide(site, "remainder");
  const Value rounded_up = RoundedUp(emit, remainder, site[1]);
  return emit.Select(rounded_up, emit.Map("add", {remainder, site[1]}), remainder);
}

Value Abs(const Site& site) {
  return kUnsigned.contains(site[0].dtype) ? site[0] : site.emit.Op("abs", site.inputs, site.result());
}

Value Sign(const Site& site) {
  Emitter& emit = site.emit;
  const Value zero = emit.Like(site[0], 0);
  const Value is_zero = emit.Compare("EQ", site[0], zero);
  return emit.Select(is_zero, zero,
                     kUnsigned.contains(zero.dtype) ? emit.Like(zero, 1) : emit.Map("sign", site.inputs));
}

Value Conj(const Site& site) {
  Emitter& emit = site.emit;
  const TensorType part{DType::kFloat32, site[0].shape};
  return emit.Op(
      "complex",
      {emit.Op("real", site.inputs, part), emit.Map("negate", {emit.Op("imag", site.inputs, part)})},
      site.result());
}

Value Shift(const Site& site, std::string_view op) {
  Emitter& emit = site.emit;
  const Value& bits = site[1];
  const auto most = static_cast<int64_t>(8 * ElementSize(bits.dtype) - 1);
  return emit.Map(op, {site[0], emit.Map("clamp", {emit.Like(bits, 0), bits, emit.Like(bits, most)})});
}

// XLA saturates. TensorFlow goes through int32 or int64, whose lowest value stands for all that does not fit.
Value FloatToInteger(Emitter& emit, const Value& x, DType dtype) {
  Need(dtype != DType::kUInt64, "Cast of a float to uint64 has no exact StableHLO form");
  const DType through = ElementSize(dtype) < 4 || dtype == DType::kInt32 ? DType::kInt32 : DType::kInt64;
  const Value limit = emit.Like(x, std::ldexp(1.0, 8 * static_cast<int>(ElementSize(through)) - 1));
  const Value fits = emit.Compare("LT", emit.Map("abs", {x}), limit);
  const Value lowest = emit.Broadcast(emit.Neutral("maximum", through), x.shape);
  return emit.Convert(emit.Select(fits, emit.Convert(x, through), lowest), dtype);
}

Value Cast(const Site& site) {
  Emitter& emit = site.emit;
  const DType dtype = site.result().dtype;
  Value x = site[0];
  if (x.dtype == DType::kComplex64) x = emit.Op("real", {x}, {DType::kFloat32, x.shape});
  if (kHalves.contains(x.dtype) || kDifferentiable.contains(dtype)) x = emit.Convert(x, DType::kFloat32);
  if (x.dtype == DType::kFloat32 && kIntegers.contains(dtype)) return FloatToInteger(emit, x, dtype);
  return emit.Convert(x, dtype);
}

}  // namespace

void AddElementwiseRules(Rules& rules) {
  AddDirect(
      rules, kNumbers,
      {{OpId::kNeg, "negate"}, {OpId::kAdd, "add"}, {OpId::kSub, "subtract"}, {OpId::kMul, "multiply"}});
  AddDirect(rules, kOrdered, {{OpId::kMaximum, "maximum"}, {OpId::kMinimum, "minimum"}});
  AddDirect(rules, kIntegers | DType::kBool,
            {{OpId::kAnd, "and"}, {OpId::kOr, "or"}, {OpId::kXor, "xor"}, {OpId::kNot, "not"}});
  AddDirect(rules, DType::kComplex64, {{OpId::kReal, "real"}, {OpId::kImag, "imag"}});
  AddDirect(rules, DType::kBool, {{OpId::kSelect, "select"}});
  AddDirect(rules, kFloats,
            {{OpId::kFloor, "floor"},
             {OpId::kCeil, "ceil"},
             {OpId::kRound, "round_nearest_even"},
             {OpId::kSqrt, "sqrt"},
             {OpId::kRsqrt, "rsqrt"},
             {OpId::kPow, "power"},
             {OpId::kExp, "exponential"},
             {OpId::kLog, "log"},
             {OpId::kExpm1, "exponential_minus_one"},
             {OpId::kLog1p, "log_plus_one"},
             {OpId::kSin, "sine"},
             {OpId::kCos, "cosine"},
             {OpId::kTan, "chlo.tan"},
             {OpId::kAsin, "chlo.asin"},
             {OpId::kAcos, "chlo.acos"},
             {OpId::kAtan, "chlo.atan"},
             {OpId::kAtan2, "atan2"},
             {OpId::kSinh, "chlo.sinh"},
             {OpId::kCosh, "chlo.cosh"},
             {OpId::kTanh, "tanh"},
             {OpId::kAsinh, "chlo.asinh"},
             {OpId::kAcosh, "chlo.acosh"},
             {OpId::kAtanh, "chlo.atanh"},
             {OpId::kSigmoid, "logistic"},
             {OpId::kErf, "chlo.erf"},
             {OpId::kErfc, "chlo.erfc"},
             {OpId::kErfinv, "chlo.erf_inv"},
             {OpId::kLgamma, "chlo.lgamma"},
             {OpId::kIsFinite, "is_finite"},
             {OpId::kComplex, "complex"}});
  for (const auto& entry : Spellings{
           {OpId::kEqual, "EQ"}, {OpId::kNotEqual, "NE"}, {OpId::kLess, "LT"}, {OpId::kLessEqual, "LE"}}) {
    AddBroadcasting(rules, entry.first, kDeviceTypes, [direction = entry.second](const Site& site) {
      return site.emit.Compare(direction, site[0], site[1]);
    });
  }
  const auto add = [&](OpId op, DTypeSet types, Formula formula) {
    AddBroadcasting(rules, op, types, formula);
  };
  add(OpId::kIsNan, kFloats, [](const Site& site) { return site.emit.Compare("NE", site[0], site[0]); });
  add(OpId::kDiv, kOrdered, [](const Site& site) { return Divide(site, "divide"); });
  add(OpId::kRem, kOrdered, [](const Site& site) { return Divide(site, "remainder"); });
  add(OpId::kFloorDiv, kOrdered, FloorDiv);
  add(OpId::kFloorMod, kOrdered, FloorMod);
  add(OpId::kAbs, kNumbers, Abs);
  add(OpId::kSign, kOrdered, Sign);
  add(OpId::kConj, DType::kComplex64, Conj);
  add(OpId::kCast, kDeviceTypes, Cast);
  add(OpId::kLeftShift, kIntegers, [](const Site& site) { return Shift(site, "shift_left"); });
  add(OpId::kRightShift, kIntegers, [](const Site& site) {
    return Shift(site, kSigned.contains(site[0].dtype) ? "shift_right_arithmetic" : "shift_right_logical");
  });
  add(OpId::kPopulationCount, kIntegers, [](const Site& site) {
    return site.emit.Convert(site.emit.Map("popcnt", site.inputs), DType::kUInt8);
  });
}

}  // namespace runnel::tpu
