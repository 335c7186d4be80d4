// Roots, exponentials, logarithms and trigonometry.
#include "ops/math/transcendental.h"

#include <cmath>
#include <numbers>

#include "ops/math/elementwise.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

struct Analytic {
  static constexpr DTypeSet kTypes = kFloating | kComplex;
  static constexpr float kNanoseconds = 8;
};

struct RealValued : Analytic {
  static constexpr DTypeSet kTypes = kFloating;
};

template <class T>
T ExpMinusOne(T x) {
  if constexpr (kIsComplex<T>) {
    // exp(a) cos(b) - 1, rearranged so that nothing cancels near zero.
    const auto grown = std::expm1(x.real());
    const auto half_sine = std::sin(x.imag() / 2);
    return {grown - 2 * (grown + 1) * half_sine * half_sine, (grown + 1) * std::sin(x.imag())};
  } else {
    return std::expm1(x);
  }
}

template <class T>
T LogOnePlus(T x) {
  if constexpr (kIsComplex<T>) {
    if (!(std::abs(x) < 0.5F)) return std::log(T(1) + x);
    return {std::log1p(2 * x.real() + std::norm(x)) / 2, std::arg(T(1) + x)};
  } else {
    return std::log1p(x);
  }
}

Value ErfSlope(Value x) { return 2 * std::numbers::inv_sqrtpi * Exp(-(x * x)); }

struct SqrtOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::sqrt(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return SqrtGrad(y, dy); }
};

struct RsqrtOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return T(1) / std::sqrt(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return RsqrtGrad(y, dy); }
};

struct ExpOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::exp(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return dy * Conj(y); }
};

struct Expm1Op : Analytic {
  template <class T>
  static T Apply(T x) {
    return ExpMinusOne(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * Conj(Exp(x)); }
};

struct LogOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::log(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy / Conj(x); }
};

struct Log1pOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return LogOnePlus(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy / Conj(1 + x); }
};

struct SinOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::sin(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * Conj(Cos(x)); }
};

struct CosOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::cos(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return -dy * Conj(Sin(x)); }
};

struct TanOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::tan(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return dy * Conj(1 + y * y); }
};

struct AsinOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::asin(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy / Conj(Sqrt(1 - x * x)); }
};

struct AcosOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::acos(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return -dy / Conj(Sqrt(1 - x * x)); }
};

struct AtanOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::atan(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy / Conj(1 + x * x); }
};

struct SinhOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::sinh(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * Conj(runnel::Apply(OpId::kCosh, {x})); }
};

struct CoshOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::cosh(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * Conj(runnel::Apply(OpId::kSinh, {x})); }
};

struct TanhOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::tanh(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return TanhGrad(y, dy); }
};

struct AsinhOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::asinh(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return dy / Conj(runnel::Apply(OpId::kCosh, {y})); }
};

struct AcoshOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::acosh(x);
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return dy / Conj(runnel::Apply(OpId::kSinh, {y})); }
};

struct AtanhOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return std::atanh(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy / Conj(1 - x * x); }
};

struct SigmoidOp : Analytic {
  template <class T>
  static T Apply(T x) {
    return T(1) / (T(1) + std::exp(-x));
  }
  static Value Grad(Value /*x*/, Value y, Value dy) { return SigmoidGrad(y, dy); }
};

struct ErfOp : RealValued {
  template <class T>
  static T Apply(T x) {
    return std::erf(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return dy * ErfSlope(x); }
};

struct ErfcOp : RealValued {
  template <class T>
  static T Apply(T x) {
    return std::erfc(x);
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return -dy * ErfSlope(x); }
};

struct Atan2Op : RealValued {
  template <class T>
  static T Apply(T rise, T run) {
    return std::atan2(rise, run);
  }
  static Values Grad(Value rise, Value run, Value /*y*/, Value dy) {
    const Value scale = dy / (rise * rise + run * run);
    return {run * scale, -rise * scale};
  }
};

}  // namespace

Value TanhGrad(Value y, Value dy) { return dy * Conj(1 - y * y); }

Value SigmoidGrad(Value y, Value dy) { return dy * Conj(y * (1 - y)); }

Value SqrtGrad(Value y, Value dy) {
  return WithElementwiseGradient({y, dy}, ZeroWhere(IsZero(dy), 0.5 * dy / Conj(y)),
                                 [](const Values& in, Value dx, Value ddx) {
                                   return Values{-Conj(ddx / in[0]) * dx, 0.5 * ddx / in[0]};
                                 });
}

Value RsqrtGrad(Value y, Value dy) {
  const Value product = -0.5 * (dy * Conj(y)) * Conj(y * y);
  return WithElementwiseGradient(
      {y, dy}, ZeroWhere(IsZero(dy), product), [](const Values& in, Value, Value ddx) {
        return Values{-1.5 * Conj(ddx) * in[1] * Conj(in[0] * in[0]), RsqrtGrad(Conj(in[0]), ddx)};
      });
}

void RegisterTranscendentalOps(OpRegistry& ops) {
  DefineElementwise<SqrtOp>(ops, OpId::kSqrt);
  DefineElementwise<RsqrtOp>(ops, OpId::kRsqrt);
  DefineElementwise<ExpOp>(ops, OpId::kExp);
  DefineElementwise<Expm1Op>(ops, OpId::kExpm1);
  DefineElementwise<LogOp>(ops, OpId::kLog);
  DefineElementwise<Log1pOp>(ops, OpId::kLog1p);
  DefineElementwise<SinOp>(ops, OpId::kSin);
  DefineElementwise<CosOp>(ops, OpId::kCos);
  DefineElementwise<TanOp>(ops, OpId::kTan);
  DefineElementwise<AsinOp>(ops, OpId::kAsin);
  DefineElementwise<AcosOp>(ops, OpId::kAcos);
  DefineElementwise<AtanOp>(ops, OpId::kAtan);
  DefineElementwise<SinhOp>(ops, OpId::kSinh);
  DefineElementwise<CoshOp>(ops, OpId::kCosh);
  DefineElementwise<TanhOp>(ops, OpId::kTanh);
  DefineElementwise<AsinhOp>(ops, OpId::kAsinh);
  DefineElementwise<AcoshOp>(ops, OpId::kAcosh);
  DefineElementwise<AtanhOp>(ops, OpId::kAtanh);
  DefineElementwise<SigmoidOp>(ops, OpId::kSigmoid);
  DefineElementwise<ErfOp>(ops, OpId::kErf);
  DefineElementwise<ErfcOp>(ops, OpId::kErfc);
  DefineElementwise<Atan2Op>(ops, OpId::kAtan2);
}

}  // namespace runnel
