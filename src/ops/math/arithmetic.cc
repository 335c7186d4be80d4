// Elementwise arithmetic, rounding and the parts of complex numbers.
#include <cmath>

#include "ops/math/elementwise.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// `x`, if `other` is the operation's neutral element and leaves x's shape alone.
Value IfNeutral(Value x, Value other, double neutral) {
  return Absorbs(x.shape(), other.shape()) && IsAllNumber(other, neutral) ? x : Value();
}

Value DropEitherNeutral(const Values& inputs, double neutral) {
  const Value left = IfNeutral(inputs[0], inputs[1], neutral);
  return left ? left : IfNeutral(inputs[1], inputs[0], neutral);
}

template <class T>
T Negated(T x) {
  return static_cast<T>(-Wrapping(x));
}

struct NegOp {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Apply(T x) {
    return Negated(x);
  }
  static Value Simplify(const Values& inputs) {
    return inputs[0].op() == OpId::kNeg ? inputs[0].inputs()[0] : Value();
  }
  static Value Grad(Value /*x*/, Value /*y*/, Value dy) { return -dy; }
};

struct AddOp {
  static constexpr DTypeSet kTypes = kNumeric | DType::kString;
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(Wrapping(std::move(a)) + Wrapping(std::move(b)));
  }
  // Adding +0 would turn -0 into +0.
  static Value Simplify(const Values& inputs) { return DropEitherNeutral(inputs, -0.0); }
  static Values Grad(Value /*a*/, Value /*b*/, Value /*y*/, Value dy) { return {dy, dy}; }
};

struct SubOp {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(Wrapping(a) - Wrapping(b));
  }
  static Value Simplify(const Values& inputs) { return IfNeutral(inputs[0], inputs[1], 0); }
  static Values Grad(Value /*a*/, Value /*b*/, Value /*y*/, Value dy) { return {dy, -dy}; }
};

struct MulOp {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  }
  static Value Simplify(const Values& inputs) { return DropEitherNeutral(inputs, 1); }
  static Values Grad(Value a, Value b, Value /*y*/, Value dy) { return {dy * Conj(b), dy * Conj(a)}; }
};

struct Division {
  static absl::Status Check(Inputs inputs) {
    if (!kIntegers.contains(inputs[1].dtype()) || inputs[0].size() == 0) return absl::OkStatus();
    return Dispatch<kIntegers>(inputs[1].dtype(), [&]<class T>() {
      for (const T divisor : inputs[1].values<T>()) {
        if (divisor == 0) return Invalid("integer division by zero");
      }
      return absl::OkStatus();
    });
  }
};

// The lowest integer over -1 would trap.
template <class T>
T Quotient(T a, T b) {
  if constexpr (kSigned.contains(kDTypeOf<T>)) {
    if (b == -1) return Negated(a);
  }
  return static_cast<T>(a / b);
}

template <class T>
T Remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : static_cast<T>(a % b);
  }
}

// Whether truncating division, which left this remainder, rounded up.
template <class T>
bool RoundedUp(T remainder, T divisor) {
  if constexpr (std::is_signed_v<T>) return remainder != 0 && (remainder < 0) != (divisor < 0);
  return false;
}

struct DivOp : Division {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Apply(T a, T b) {
    return Quotient(a, b);
  }
  static Value Simplify(const Values& inputs) { return IfNeutral(inputs[0], inputs[1], 1); }
  static Values Grad(Value /*a*/, Value b, Value y, Value dy) { return {dy / Conj(b), dy * Conj(-y / b)}; }
};

struct FloorDivOp : Division {
  static constexpr DTypeSet kTypes = kReal;
  static constexpr float kNanoseconds = 3;
  static constexpr bool kFlat = true;
  template <class T>
  static T Apply(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::floor(a / b);
    } else {
      return static_cast<T>(Quotient(a, b) - (RoundedUp(Remainder(a, b), b) ? 1 : 0));
    }
  }
};

struct FloorModOp : Division {
  static constexpr DTypeSet kTypes = kReal;
  static constexpr float kNanoseconds = 5;
  template <class T>
  static T Apply(T a, T b) {
    const T remainder = Remainder(a, b);
    return RoundedUp(remainder, b) ? static_cast<T>(remainder + b) : remainder;
  }
  static Values Grad(Value a, Value b, Value /*y*/, Value dy) { return {dy, dy * -FloorDiv(a, b)}; }
};

struct RemOp : Division {
  static constexpr DTypeSet kTypes = kReal;
  static constexpr float kNanoseconds = 5;
  template <class T>
  static T Apply(T a, T b) {
    return Remainder(a, b);
  }
  static Values Grad(Value a, Value b, Value y, Value dy) { return {dy, dy * Round((y - a) / b)}; }
};

struct PowOp {
  static constexpr DTypeSet kTypes = kNumeric;
  static constexpr float kNanoseconds = 10;

  template <class T>
  static T Apply(T base, T exponent) {
    if constexpr (std::is_integral_v<T>) {
      auto square = Wrapping(base);
      decltype(square) power = 1;
      for (auto bits = Wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
        if (bits & 1) power *= square;
      }
      return static_cast<T>(power);
    } else {
      return exponent == T(0) ? T(1) : std::pow(base, exponent);
    }
  }

  static absl::Status Check(Inputs inputs) {
    const Tensor& exponents = inputs[1];
    if (!kSigned.contains(exponents.dtype()) || inputs[0].size() == 0) return absl::OkStatus();
    for (int64_t i = 0; i < exponents.size(); ++i) {
      if (const int64_t exponent = IntAt(exponents, i); exponent < 0) {
        return Invalid("an integer cannot be raised to the negative power ", exponent);
      }
    }
    return absl::OkStatus();
  }

  static Value Simplify(const Values& inputs) {
    if (const Value base = IfNeutral(inputs[0], inputs[1], 2)) return base * base;
    return IfNeutral(inputs[0], inputs[1], 1);
  }

  static Values Grad(Value a, Value b, Value y, Value dy) {
    const Value zero = ScalarLike(a, 0);
    const Value has_log = kComplex.contains(a.dtype()) ? NotEqual(a, zero) : Greater(a, zero);
    return {dy * Conj(b * Pow(a, b - 1)), dy * Conj(y * Log(KeepWhere(has_log, a, 1)))};
  }
};

Values RouteGradient(Value to_first, Value dy) { return {KeepWhere(to_first, dy), ZeroWhere(to_first, dy)}; }

struct MaximumOp {
  static constexpr DTypeSet kTypes = kReal;
  template <class T>
  static T Apply(T a, T b) {
    return Larger(a, b);
  }
  static Values Grad(Value a, Value b, Value /*y*/, Value dy) {
    return RouteGradient(GreaterEqual(a, b), dy);
  }
};

struct MinimumOp {
  static constexpr DTypeSet kTypes = kReal;
  template <class T>
  static T Apply(T a, T b) {
    return Smaller(a, b);
  }
  static Values Grad(Value a, Value b, Value /*y*/, Value dy) { return RouteGradient(LessEqual(a, b), dy); }
};

struct AbsOp {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static auto Apply(T x) {
    if constexpr (std::is_unsigned_v<T>) {
      return x;
    } else if constexpr (std::is_integral_v<T>) {
      return x < 0 ? Negated(x) : x;
    } else {
      return std::abs(x);
    }
  }
  static Value Grad(Value x, Value /*y*/, Value dy) { return Cast(dy, x.dtype()) * Sign(x); }
};

struct SignOp {
  static constexpr DTypeSet kTypes = kNumeric;
  static constexpr float kNanoseconds = 1;
  static constexpr bool kFlat = true;
  template <class T>
  static T Apply(T x) {
    if (x == T(0)) return T(0);
    if constexpr (kIsComplex<T>) {
      return x / std::abs(x);
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(x > 0 ? 1 : -1);
    } else {
      return std::isnan(x) ? x : std::copysign(T(1), x);
    }
  }
};

struct Rounding {
  static constexpr DTypeSet kTypes = kFloating;
  static constexpr float kNanoseconds = 1;
  static constexpr bool kFlat = true;
};

struct FloorOp : Rounding {
  template <class T>
  static T Apply(T x) {
    return std::floor(x);
  }
};

struct CeilOp : Rounding {
  template <class T>
  static T Apply(T x) {
    return std::ceil(x);
  }
};

struct RoundOp : Rounding {
  template <class T>
  static T Apply(T x) {
    return std::rint(x);
  }
};

struct ConjOp {
  static constexpr DTypeSet kTypes = kComplex;
  template <class T>
  static T Apply(T x) {
    return std::conj(x);
  }
  static Value Simplify(const Values& inputs) {
    return inputs[0].op() == OpId::kConj ? inputs[0].inputs()[0] : Value();
  }
  static Value Grad(Value /*x*/, Value /*y*/, Value dy) { return Conj(dy); }
};

struct RealOp {
  static constexpr DTypeSet kTypes = kComplex;
  template <class T>
  static auto Apply(T x) {
    return x.real();
  }
  static Value Grad(Value /*x*/, Value /*y*/, Value dy) { return Complex(dy, ScalarLike(dy, 0)); }
};

struct ImagOp {
  static constexpr DTypeSet kTypes = kComplex;
  template <class T>
  static auto Apply(T x) {
    return x.imag();
  }
  static Value Grad(Value /*x*/, Value /*y*/, Value dy) { return Complex(ScalarLike(dy, 0), dy); }
};

struct ComplexOp {
  static constexpr DTypeSet kTypes = kFloating;
  template <class T>
  static std::complex<T> Apply(T real, T imaginary) {
    return {real, imaginary};
  }
  static Values Grad(Value /*a*/, Value /*b*/, Value /*y*/, Value dy) { return {Real(dy), Imag(dy)}; }
};

}  // namespace

Value MulNoNan(Value a, Value b) {
  return WithElementwiseGradient({a, b}, ZeroWhere(IsZero(b), a * b), [](const Values& in, Value, Value dy) {
    return Values{MulNoNan(dy, Conj(in[1])), MulNoNan(Conj(in[0]), dy)};
  });
}

Value DivNoNan(Value a, Value b) {
  return WithElementwiseGradient({a, b}, ZeroWhere(IsZero(b), a / b),
                                 [](const Values& in, Value y, Value dy) {
                                   return Values{DivNoNan(dy, Conj(in[1])), dy * Conj(DivNoNan(-y, in[1]))};
                                 });
}

void RegisterArithmeticOps(OpRegistry& ops) {
  DefineElementwise<NegOp>(ops, OpId::kNeg);
  DefineElementwise<AddOp>(ops, OpId::kAdd);
  DefineElementwise<SubOp>(ops, OpId::kSub);
  DefineElementwise<MulOp>(ops, OpId::kMul);
  DefineElementwise<DivOp>(ops, OpId::kDiv);
  DefineElementwise<FloorDivOp>(ops, OpId::kFloorDiv);
  DefineElementwise<FloorModOp>(ops, OpId::kFloorMod);
  DefineElementwise<RemOp>(ops, OpId::kRem);
  DefineElementwise<PowOp>(ops, OpId::kPow);
  DefineElementwise<MaximumOp>(ops, OpId::kMaximum);
  DefineElementwise<MinimumOp>(ops, OpId::kMinimum);
  DefineElementwise<AbsOp>(ops, OpId::kAbs);
  DefineElementwise<SignOp>(ops, OpId::kSign);
  DefineElementwise<FloorOp>(ops, OpId::kFloor);
  DefineElementwise<CeilOp>(ops, OpId::kCeil);
  DefineElementwise<RoundOp>(ops, OpId::kRound);
  DefineElementwise<ConjOp>(ops, OpId::kConj);
  DefineElementwise<RealOp>(ops, OpId::kReal);
  DefineElementwise<ImagOp>(ops, OpId::kImag);
  DefineElementwise<ComplexOp>(ops, OpId::kComplex);
}

}  // namespace runnel
