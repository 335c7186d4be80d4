// The ops of special functions, which compute in float64.
#include <cmath>
#include <numbers>

#include "ops/math/elementwise.h"
#include "ops/math/math_ops.h"
#include "ops/math/special_functions.h"

namespace runnel {
namespace {

using std::numbers::pi;

Value Of(std::string_view function, Value x) { return ApplyHost(function, {x}); }
Value LogGamma(Value x) { return Apply(OpId::kLgamma, {x}); }

// rest - y / x, where y is a Bessel function of order 1; and its limit at zero.
Value FirstOrderSlope(Value x, Value y, Value rest) {
  const Value nonzero = Not(IsZero(x));
  return KeepWhere(nonzero, rest - y / KeepWhere(nonzero, x, 1), 0.5);
}

struct UnaryFunction {
  std::string_view name;
  double (*apply)(double);
  Value (*slope)(Value x, Value y);
};

constexpr UnaryFunction kUnaryFunctions[] = {
    {"Digamma", special::Digamma,
     [](Value x, Value) {
       return ApplyHost("Polygamma", {ScalarLike(x, 1), x});
     }},
    {"Ndtri", special::Ndtri, [](Value, Value y) { return std::sqrt(2 * pi) * Exp(y * y / 2); }},
    {"BesselI0", special::BesselI0, [](Value x, Value) { return Of("BesselI1", x); }},
    {"BesselI0e", special::BesselI0e, [](Value x, Value y) { return Of("BesselI1e", x) - Sign(x) * y; }},
    {"BesselI1", special::BesselI1,
     [](Value x, Value y) { return FirstOrderSlope(x, y, Of("BesselI0", x)); }},
    {"BesselI1e", special::BesselI1e,
     [](Value x, Value y) { return FirstOrderSlope(x, y, Of("BesselI0e", x) - Sign(x) * y); }},
    {"BesselJ0", special::BesselJ0, [](Value x, Value) { return -Of("BesselJ1", x); }},
    {"BesselJ1", special::BesselJ1,
     [](Value x, Value y) { return FirstOrderSlope(x, y, Of("BesselJ0", x)); }},
    {"BesselK0", special::BesselK0, [](Value x, Value) { return -Of("BesselK1", x); }},
    {"BesselK0e", special::BesselK0e, [](Value x, Value y) { return y - Of("BesselK1e", x); }},
    {"BesselK1", special::BesselK1, [](Value x, Value y) { return -Of("BesselK0", x) - y / x; }},
    {"BesselK1e", special::BesselK1e, [](Value x, Value y) { return y - y / x - Of("BesselK0e", x); }},
    {"BesselY0", special::BesselY0, [](Value x, Value) { return -Of("BesselY1", x); }},
    {"BesselY1", special::BesselY1, [](Value x, Value y) { return Of("BesselY0", x) - y / x; }},
    {"Dawsn", special::Dawsn, [](Value x, Value y) { return 1 - 2 * x * y; }},
    {"Expint", special::Expint, [](Value x, Value) { return Exp(x) / x; }},
    {"FresnelCos", special::FresnelCos, [](Value x, Value) { return Cos(pi / 2 * x * x); }},
    {"FresnelSin", special::FresnelSin, [](Value x, Value) { return Sin(pi / 2 * x * x); }},
    {"Spence", special::Spence,
     [](Value x, Value) { return KeepWhere(Not(IsZero(x - 1)), Log(x) / (1 - x), -1); }},
};

struct Special {
  static constexpr DTypeSet kTypes = kFloating;
  static constexpr float kNanoseconds = 100;
};

template <size_t kAt>
struct UnaryOp : Special {
  template <class T>
  static T Apply(T x) {
    return static_cast<T>(kUnaryFunctions[kAt].apply(x));
  }
  static Value Grad(Value x, Value y, Value dy) { return dy * kUnaryFunctions[kAt].slope(x, y); }
};

template <size_t... kAt>
void DefineUnaryFunctions(OpRegistry& ops, std::index_sequence<kAt...> /*positions*/) {
  (DefineHostElementwise<UnaryOp<kAt>>(ops, kUnaryFunctions[kAt].name), ...);
}

template <double (*kFunction)(double, double)>
struct BinaryOp : Special {
  template <class T>
  static T Apply(T a, T x) {
    return static_cast<T>(kFunction(a, x));
  }
};

Values PolygammaGrad(Value order, Value x, Value dy) {
  return {Value(), dy * ApplyHost("Polygamma", {order + 1, x})};
}
Values ZetaGrad(Value power, Value offset, Value dy) {
  return {Value(), -dy * power * ApplyHost("Zeta", {power + 1, offset})};
}

Values IgammaGrad(Value a, Value x, Value dy) {
  const Value log_power = x.builder().Lower("Xlogy", {a - 1, x})[0];
  return {dy * ApplyHost("IgammaGradA", {a, x}), dy * Exp(log_power - x - LogGamma(a))};
}

Values IgammacGrad(Value a, Value x, Value dy) { return IgammaGrad(a, x, -dy); }

template <double (*kFunction)(double, double), Values (*kGrad)(Value, Value, Value)>
struct DifferentiableOp : BinaryOp<kFunction> {
  static Values Grad(Value a, Value x, Value /*y*/, Value dy) { return kGrad(a, x, dy); }
};

struct LgammaOp : Special {
  template <class T>
  static T Apply(T x) {
    return static_cast<T>(special::Lgamma(x));
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * Of("Digamma", x); }
};

struct ErfinvOp : Special {
  template <class T>
  static T Apply(T x) {
    return static_cast<T>(special::Erfinv(x));
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return dy * (std::sqrt(pi) / 2 * Exp(y * y)); }
};

struct BetaincOp : Special {
  template <class T>
  static T Apply(T a, T b, T x) {
    return static_cast<T>(special::Betainc(a, b, x));
  }
  // TensorFlow has none for a and b.
  static Values Grad(Value a, Value b, Value x, Value /*y*/, Value dy) {
    Builder& builder = x.builder();
    const Value log_beta = LogGamma(a) + LogGamma(b) - LogGamma(a + b);
    const Value log_powers = builder.Lower("Xlogy", {a - 1, x})[0] + builder.Lower("Xlog1py", {b - 1, -x})[0];
    return {Value(), Value(), dy * Exp(log_powers - log_beta)};
  }
};

struct NextAfterOp : Special {
  template <class T>
  static T Apply(T x, T toward) {
    return std::nextafter(x, toward);
  }
  static Values Grad(Value /*x*/, Value /*toward*/, Value /*y*/, Value dy) { return {dy, Value()}; }
};

}  // namespace

void RegisterSpecialOps(OpRegistry& ops) {
  DefineUnaryFunctions(ops, std::make_index_sequence<std::size(kUnaryFunctions)>());
  DefineHostElementwise<DifferentiableOp<special::Polygamma, PolygammaGrad>>(ops, "Polygamma");
  DefineHostElementwise<DifferentiableOp<special::Zeta, ZetaGrad>>(ops, "Zeta");
  DefineHostElementwise<DifferentiableOp<special::Igamma, IgammaGrad>>(ops, "Igamma");
  DefineHostElementwise<DifferentiableOp<special::Igammac, IgammacGrad>>(ops, "Igammac");
  DefineHostElementwise<BinaryOp<special::IgammaGradA>>(ops, "IgammaGradA");
  DefineHostElementwise<BinaryOp<special::RandomGammaGrad>>(ops, "RandomGammaGrad");
  DefineHostElementwise<BetaincOp>(ops, "Betainc");
  DefineElementwise<LgammaOp>(ops, OpId::kLgamma);
  DefineElementwise<ErfinvOp>(ops, OpId::kErfinv);
  // A step of a float32 would vanish when narrowed to a half.
  DefineElementwise<NextAfterOp>(ops, OpId::kNextAfter);
}

}  // namespace runnel
