#include "frontends/stablehlo/arithmetic.h"

#include <cmath>
#include <limits>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "core/status.h"
#include "frontends/stablehlo/idioms.h"

namespace runnel::stablehlo {
namespace {

bool IsBool(Value x) { return x.dtype() == DType::kBool; }
bool IsInteger(Value x) { return kIntegers.contains(x.dtype()); }
bool IsFloat(Value x) { return (kFloating | kHalves).contains(x.dtype()); }
bool IsComplex(Value x) { return kComplex.contains(x.dtype()); }
int BitsOf(DType dtype) { return 8 * static_cast<int>(ElementSize(dtype)); }
Value IsZero(Value x) { return Equal(x, ScalarLike(x, 0)); }

DType IntegerLike(DType dtype, bool is_signed) {
  switch (BitsOf(dtype)) {
    case 8:
      return is_signed ? DType::kInt8 : DType::kUInt8;
    case 16:
      return is_signed ? DType::kInt16 : DType::kUInt16;
    case 32:
      return is_signed ? DType::kInt32 : DType::kUInt32;
    default:
      return is_signed ? DType::kInt64 : DType::kUInt64;
  }
}

double LowestInteger(DType dtype) { return kSigned.contains(dtype) ? -std::ldexp(1, BitsOf(dtype) - 1) : 0; }

// A double cannot hold the highest of 64 bits.
Value HighestInteger(Builder& builder, DType dtype) {
  return Not(builder.Const(ScalarOf(dtype, LowestInteger(dtype))));
}

Value Shifted(OpId op, Value x, Value count, bool is_signed) {
  Require(IsInteger(x) && count.dtype() == x.dtype(), "a shift takes integers of one type");
  const DType working = IntegerLike(x.dtype(), is_signed);
  const Value places = Cast(count, IntegerLike(x.dtype(), false));
  const int bits = BitsOf(x.dtype());
  const Value moved = Apply(op, {Cast(x, working), Cast(Minimum(places, bits - 1), working)});
  if (is_signed) return Cast(moved, x.dtype());
  return Cast(Choose(Less(places, ScalarLike(places, bits)), moved, ScalarLike(moved, 0)), x.dtype());
}

Value WithSignOf(Value x, Value magnitude) {
  return Select(IsZero(x), x, Select(Less(x, ScalarLike(x, 0)), -magnitude, magnitude));
}

}  // namespace

Value Sum(Value a, Value b) { return IsBool(a) ? Or(a, b) : a + b; }

Value Difference(Value a, Value b) {
  if (const Value idiom = RecognizeDifference(a, b)) return idiom;
  return a - b;
}

Value Times(Value a, Value b) { return IsBool(a) ? And(a, b) : a * b; }

Value Greatest(Value a, Value b) {
  if (IsComplex(a)) return Select(Compare(Direction::kGreaterEqual, a, b), a, b);
  // JAX guards the maximum of a softmax so.
  if (IsNeutral(a, ReduceKind::kMax) && a.dtype() == b.dtype() && a.rank() <= b.rank()) return b;
  return IsBool(a) ? Or(a, b) : Maximum(a, b);
}

Value Least(Value a, Value b) {
  if (IsComplex(a)) return Select(Compare(Direction::kLessEqual, a, b), a, b);
  return IsBool(a) ? And(a, b) : Minimum(a, b);
}

Value Combine(ReduceKind kind, Value a, Value b) {
  if (kind == ReduceKind::kMax) return Greatest(a, b);
  return kind == ReduceKind::kMin ? Least(a, b) : kind == ReduceKind::kProd ? Times(a, b) : Sum(a, b);
}

Value Compare(Direction direction, Value a, Value b, bool total_order) {
  if (total_order) return Compare(direction, TotalOrderKey(a), TotalOrderKey(b));
  if (direction == Direction::kEqual) return Equal(a, b);
  if (direction == Direction::kNotEqual) return NotEqual(a, b);
  if (IsComplex(a)) {
    return Select(Equal(Real(a), Real(b)), Compare(direction, Imag(a), Imag(b)),
                  Compare(direction, Real(a), Real(b)));
  }
  if (IsBool(a)) return Compare(direction, Cast(a, DType::kInt32), Cast(b, DType::kInt32));
  if (direction == Direction::kGreater) return Greater(a, b);
  if (direction == Direction::kGreaterEqual) return GreaterEqual(a, b);
  return direction == Direction::kLess ? Less(a, b) : LessEqual(a, b);
}

Value Choose(Value condition, Value a, Value b) {
  if (const Tensor* known = condition.constant();
      known != nullptr && known->size() == 1 && IsBool(condition)) {
    const auto [taken, left] = IntAt(*known, 0) != 0 ? std::pair(a, b) : std::pair(b, a);
    if (a.dtype() == b.dtype() && Absorbs(taken.shape(), left.shape()) && taken.rank() >= known->rank())
      return taken;
  }
  if (const Value idiom = RecognizeSelection(condition, a, b)) return idiom;
  return Select(condition, a, b);
}

Value Quotient(Value a, Value b) {
  if (IsInteger(a))
    return Choose(IsZero(b), Not(ScalarLike(a, 0)), a / Choose(IsZero(b), ScalarLike(b, 1), b));
  if (const Value idiom = RecognizeQuotient(a, b)) return idiom;
  return a / b;
}

Value Remainder(Value a, Value b) {
  return IsInteger(a) ? Choose(IsZero(b), a, Rem(a, Choose(IsZero(b), ScalarLike(b, 1), b))) : Rem(a, b);
}

Value Power(Value a, Value b) {
  if (!kSigned.contains(a.dtype())) return Pow(a, b);
  // Only 1 and -1 have whole negative powers.
  const Value one = ScalarLike(a, 1), is_negative = Less(b, ScalarLike(b, 0));
  const Value power = Pow(a, Choose(is_negative, And(b, one), b));
  return Choose(And(is_negative, NotEqual(Abs(a), one)), ScalarLike(a, 0), power);
}

Value ShiftLeft(Value x, Value count) { return Shifted(OpId::kLeftShift, x, count, false); }
Value ShiftRightLogical(Value x, Value count) { return Shifted(OpId::kRightShift, x, count, false); }
Value ShiftRightArithmetic(Value x, Value count) { return Shifted(OpId::kRightShift, x, count, true); }
Value CountOnes(Value x) { return Cast(Apply(OpId::kPopulationCount, {x}), x.dtype()); }

Value CountLeadingZeros(Value x) {
  // Sets every bit below the highest one.
  for (int places = 1; places < BitsOf(x.dtype()); places *= 2)
    x = Or(x, ShiftRightLogical(x, ScalarLike(x, places)));
  return CountOnes(Not(x));
}

Value SignOf(Value x) { return IsFloat(x) ? Select(IsZero(x), x, Sign(x)) : Sign(x); }

Value RoundAwayFromZero(Value x) {
  const Value whole = Floor(Abs(x));
  return WithSignOf(x, Select(GreaterEqual(Abs(x) - whole, ScalarLike(x, 0.5)), whole + 1, whole));
}

Value CubeRoot(Value x) {
  Require(IsFloat(x), "a cube root takes real numbers, not ", x.dtype());
  const Value size = Cast(Abs(x), DType::kFloat64);
  const Value root = Pow(size, ScalarLike(size, 1.0 / 3));
  // One of Newton's steps undoes the rounding of that exponent.
  const Value step = (root - size / (root * root)) / 3;
  return WithSignOf(x, Cast(Select(IsFinite(step), root - step, root), x.dtype()));
}

Value ReducePrecision(Value x, int64_t exponent_bits, int64_t mantissa_bits) {
  Require(IsFloat(x) && exponent_bits >= 1 && mantissa_bits >= 0, "cannot reduce ", x.dtype(), " to ",
          exponent_bits, " bits of exponent and ", mantissa_bits, " of mantissa");
  const DType dtype = x.dtype();
  const int own_mantissa = dtype == DType::kFloat64   ? 52
                           : dtype == DType::kFloat32 ? 23
                           : dtype == DType::kFloat16 ? 10
                                                      : 7;
  const int own_exponent = BitsOf(dtype) - 1 - own_mantissa;
  Value bits = Apply(op::Bitcast{IntegerLike(dtype, false)}, {x});
  const auto bit = [&](int64_t place) { return ScalarLike(bits, std::ldexp(1, static_cast<int>(place))); };
  if (const int64_t dropped = own_mantissa - mantissa_bits; dropped > 0) {
    // Adding just under a half, and the last bit that stays, rounds ties to even.
    const Value last = And(ShiftRightLogical(bits, ScalarLike(bits, static_cast<double>(dropped))), bit(0));
    bits = And(bits + (bit(dropped - 1) - 1) + last, Not(bit(dropped) - 1));
  }
  if (exponent_bits < own_exponent) {
    const Value sign = And(bits, bit(BitsOf(dtype) - 1));
    const Value infinity = bit(BitsOf(dtype) - 1) - bit(own_mantissa), exponent = And(bits, infinity);
    const Value bias = bit(own_mantissa + own_exponent - 1) - bit(own_mantissa);
    const Value reach = bit(own_mantissa + exponent_bits - 1) - bit(own_mantissa);
    bits = Select(Greater(exponent, bias + reach), Or(sign, infinity),
                  Select(LessEqual(exponent, bias - reach), sign, bits));
  }
  return Select(IsNan(x), x, Apply(op::Bitcast{dtype}, {bits}));
}

Value Convert(Value x, DType dtype) {
  if (!kIntegers.contains(dtype) || !(IsFloat(x) || IsComplex(x))) return Cast(x, dtype);
  x = kHalves.contains(x.dtype()) ? Cast(x, DType::kFloat32) : Real(x);
  const double lowest = LowestInteger(dtype), past_highest = lowest + std::ldexp(1, BitsOf(dtype));
  const Value inside = Cast(Select(IsNan(x), ScalarLike(x, 0), Maximum(x, lowest)), dtype);
  return Select(GreaterEqual(x, ScalarLike(x, past_highest)), HighestInteger(x.builder(), dtype), inside);
}

Value TotalOrderKey(Value x) {
  if (!IsFloat(x)) return x;
  const Value bits = Apply(op::Bitcast{IntegerLike(x.dtype(), true)}, {x});
  return Select(Less(bits, ScalarLike(bits, 0)), Xor(bits, HighestInteger(x.builder(), bits.dtype())), bits);
}

bool IsNeutral(Value x, ReduceKind kind) {
  const Tensor* constant = x.constant();
  if (constant == nullptr || constant->size() != 1) return false;
  const auto is = [&](const Tensor& scalar) { return Identical(constant->View({}), scalar); };
  if (kind == ReduceKind::kSum || kind == ReduceKind::kProd)
    return is(ScalarOf(x.dtype(), kind == ReduceKind::kSum ? 0 : 1));
  const bool is_max = kind == ReduceKind::kMax;
  if (IsBool(x)) return is(Tensor::Scalar(!is_max));
  if (IsFloat(x)) return is(ScalarOf(x.dtype(), (is_max ? -1 : 1) * std::numeric_limits<double>::infinity()));
  if (!IsInteger(x)) return false;
  const Tensor lowest = ScalarOf(x.dtype(), LowestInteger(x.dtype()));
  return is_max ? is(lowest)
                : std::equal(lowest.bytes().begin(), lowest.bytes().end(), constant->bytes().begin(),
                             [](std::byte low, std::byte high) { return high == ~low; });
}

}  // namespace runnel::stablehlo
