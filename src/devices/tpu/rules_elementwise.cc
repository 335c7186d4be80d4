#include <cmath>
#include <initializer_list>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

constexpr DTypeSet kFloats = kHalves | DType::kFloat32;
constexpr DTypeSet kOrdered = kFloats | kIntegers;
constexpr DTypeSet kNumbers = kOrdered | DType::kComplex64;

using Formula = Value (*)(const Site&);
using Spellings = std::initializer_list<std::pair<const char*, const char*>>;

// `formula` sees operands that all have the result's shape.
template <class F>
void AddBroadcasting(Rules& rules, std::string_view op, DTypeSet types, F formula) {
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
  // XLA drops a conversion that the next one undoes, and with it the rounding.
  if (dtype == DType::kBFloat16)
    x = emit.Op("reduce_precision", {x}, x.type(), "exponent_bits = 8 : i32, mantissa_bits = 7 : i32");
  return emit.Convert(x, dtype);
}

}  // namespace

void AddElementwiseRules(Rules& rules) {
  AddDirect(rules, kNumbers, {{"Neg", "negate"}, {"Add", "add"}, {"Sub", "subtract"}, {"Mul", "multiply"}});
  AddDirect(rules, kOrdered, {{"Maximum", "maximum"}, {"Minimum", "minimum"}});
  AddDirect(rules, kIntegers | DType::kBool, {{"And", "and"}, {"Or", "or"}, {"Xor", "xor"}, {"Not", "not"}});
  AddDirect(rules, DType::kComplex64, {{"Real", "real"}, {"Imag", "imag"}});
  AddDirect(rules, DType::kBool, {{"Select", "select"}});
  AddDirect(rules, kFloats,
            {{"Floor", "floor"},
             {"Ceil", "ceil"},
             {"Round", "round_nearest_even"},
             {"Sqrt", "sqrt"},
             {"Rsqrt", "rsqrt"},
             {"Pow", "power"},
             {"Exp", "exponential"},
             {"Log", "log"},
             {"Expm1", "exponential_minus_one"},
             {"Log1p", "log_plus_one"},
             {"Sin", "sine"},
             {"Cos", "cosine"},
             {"Tan", "chlo.tan"},
             {"Asin", "chlo.asin"},
             {"Acos", "chlo.acos"},
             {"Atan", "chlo.atan"},
             {"Atan2", "atan2"},
             {"Sinh", "chlo.sinh"},
             {"Cosh", "chlo.cosh"},
             {"Tanh", "tanh"},
             {"Asinh", "chlo.asinh"},
             {"Acosh", "chlo.acosh"},
             {"Atanh", "chlo.atanh"},
             {"Sigmoid", "logistic"},
             {"Erf", "chlo.erf"},
             {"Erfc", "chlo.erfc"},
             {"Erfinv", "chlo.erf_inv"},
             {"Lgamma", "chlo.lgamma"},
             {"IsFinite", "is_finite"},
             {"Complex", "complex"}});
  for (const auto& entry :
       Spellings{{"Equal", "EQ"}, {"NotEqual", "NE"}, {"Less", "LT"}, {"LessEqual", "LE"}}) {
    AddBroadcasting(rules, entry.first, kDeviceTypes, [direction = entry.second](const Site& site) {
      return site.emit.Compare(direction, site[0], site[1]);
    });
  }
  const auto add = [&](std::string_view op, DTypeSet types, Formula formula) {
    AddBroadcasting(rules, op, types, formula);
  };
  add("IsNan", kFloats, [](const Site& site) { return site.emit.Compare("NE", site[0], site[0]); });
  add("Div", kOrdered, [](const Site& site) { return Divide(site, "divide"); });
  add("Rem", kOrdered, [](const Site& site) { return Divide(site, "remainder"); });
  add("FloorDiv", kOrdered, FloorDiv);
  add("FloorMod", kOrdered, FloorMod);
  add("Abs", kNumbers, Abs);
  add("Sign", kOrdered, Sign);
  add("Conj", DType::kComplex64, Conj);
  add("Cast", kDeviceTypes, Cast);
  add("LeftShift", kIntegers, [](const Site& site) { return Shift(site, "shift_left"); });
  add("RightShift", kIntegers, [](const Site& site) {
    return Shift(site, kSigned.contains(site[0].dtype) ? "shift_right_arithmetic" : "shift_right_logical");
  });
  add("PopulationCount", kIntegers, [](const Site& site) {
    return site.emit.Convert(site.emit.Map("popcnt", site.inputs), DType::kUInt8);
  });
}

}  // namespace runnel::tpu
