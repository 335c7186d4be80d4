// The functions of math-inl.h for float64 vectors, and those that serve both widths.
//
// Exp and Sigmoid may flush a result below 2^-1021 to zero. The series are Taylor's, taken until a term falls
// below the last place. These functions are long, so they are called, not inlined.

#if defined(RUNNEL_CPU_VECTOR_MATH64_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_VECTOR_MATH64_INL_H
#undef RUNNEL_CPU_VECTOR_MATH64_INL_H
#else
#define RUNNEL_CPU_VECTOR_MATH64_INL_H
#endif

#include <cmath>
#include <numbers>
#include <type_traits>

#include "devices/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {

template <class D>
concept OfDoubles = std::is_same_v < hn::TFromD<D>,
double > ;

namespace math_detail {

inline constexpr double kLn2High64 = 0x1.62e42fee00000p-1;  // Its product with an exponent is exact.
inline constexpr double kLn2Low64 = 0x1.a39ef35793c76p-33;

constexpr double InverseFactorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

// The sum of (sign * x)^i / (kFirst + kStep * i)! over i below kTerms.
template <int kFirst, int kStep, int kSign, int kTerms, class D, class V>
HWY_INLINE V FactorialSeries(D d, [[maybe_unused]] V x) {
  const V term = hn::Set(d, static_cast<hn::TFromD<D>>(InverseFactorial(kFirst)));
  if constexpr (kTerms == 1) {
    return term;
  } else {
    const V rest = FactorialSeries<kFirst + kStep, kStep, kSign, kTerms - 1>(d, x);
    return kSign > 0 ? hn::MulAdd(rest, x, term) : hn::NegMulAdd(rest, x, term);
  }
}

// e^(x + tail) = 2 * scale * (1 + r), for x in [-708.5, 710] and a tail below x's last place.
template <class D, class V, class... Tail>
HWY_INLINE Reduced<V> ExpParts(D d, V x, Tail... tail) {
  // The sum rounds to the integer n, and leaves the biased exponent of 2^(n - 1) in the low bits.
  const V rounder = hn::Set(d, 0x1.8p52 + 1022);
  const V rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e), rounder);
  const V n = hn::Sub(rounded, rounder);
  V r = hn::NegMulAdd(n, hn::Set(d, kLn2Low64), hn::NegMulAdd(n, hn::Set(d, kLn2High64), x));
  ((r = hn::Add(r, tail)), ...);
  return {hn::MulAdd(hn::Mul(r, r), FactorialSeries<2, 1, 1, 12>(d, r), r),
          hn::BitCast(d, hn::ShiftLeft<52>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)))};
}

template <class D, class V, class... Tail>
HWY_INLINE V Exp64(D d, V x, Tail... tail) {
  const auto [r, scale] = ExpParts(d, Between(d, x, -708.5, 710), tail...);
  return hn::Mul(hn::MulAdd(r, hn::Set(d, 2), hn::Set(d, 2)), scale);
}

template <class D, class V>
HWY_INLINE V Expm164(D d, V x) {
  const auto [r, scale] = ExpParts(d, Between(d, x, -40, 710));
  const V half = hn::MulAdd(scale, r, hn::Sub(scale, hn::Set(d, 0.5)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 0x1p-54)), x, hn::Add(half, half));
}

// A positive, finite x is 2^exponent * (1 + f), with 1 + f between the roots of 1/2 and 2. With
// s = f / (2 + f), log(1 + f) = 2 s + s * series.
template <class V>
struct LogParts {
  V exponent, f, s, series;
};

template <class D, class V>
HWY_INLINE LogParts<V> SplitForLog(D d, V x) {
  constexpr uint64_t kOne = 0x3FF0000000000000, kRootHalf = 0x3FE6A09E667F3BCD;
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, x);
  const auto biased = hn::ShiftRight<52>(hn::Add(bits, hn::Set(du, kOne - kRootHalf)));
  // An integer in the low bits of 2^52 adds itself to it.
  const V exponent = hn::Sub(hn::Or(hn::BitCast(d, biased), hn::Set(d, 0x1p52)), hn::Set(d, 0x1p52 + 1023));
  const V f = hn::Sub(hn::BitCast(d, hn::Add(hn::Sub(bits, hn::ShiftLeft<52>(biased)), hn::Set(du, kOne))),
                      hn::Set(d, 1));
  const V s = hn::Div(f, hn::Add(f, hn::Set(d, 2))), z = hn::Mul(s, s);
  return {exponent, f, s,
          hn::Mul(z, Polynomial(d, z, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15,
                                2.0 / 17, 2.0 / 19, 2.0 / 21, 2.0 / 23))};
}

// Gives the lanes of `rare` the scalar function's value. The others keep theirs, so that no element's result
// depends on its neighbours.
template <class D, class V, class Function>
HWY_INLINE V WithRareLanes(D d, hn::Mask<D> rare, V usual, V x, V y, Function function) {
  if (HWY_LIKELY(hn::AllFalse(d, rare))) return usual;
  constexpr size_t kCount = hn::MaxLanes(D());
  hn::TFromD<D> first[kCount], second[kCount], marks[kCount];
  hn::StoreU(x, d, first);
  hn::StoreU(y, d, second);
  hn::StoreU(hn::IfThenElseZero(rare, hn::Set(d, 1)), d, marks);
  for (size_t i = 0; i < kCount; ++i) first[i] = marks[i] != 0 ? function(first[i], second[i]) : 0;
  return hn::IfThenElse(rare, hn::LoadU(d, first), usual);
}

// sin(x + quarters * pi / 2).
template <int kQuarters, class D, class V>
HWY_INLINE V ShiftedSine(D d, V x) {
  using T = hn::TFromD<D>;
  constexpr bool kWide = OfDoubles<D>;
  const hn::RebindToUnsigned<D> du;
  // x = n pi / 2 + r. Three parts of pi / 2 keep r accurate beside the zeros, and n is left in the low bits.
  const V rounder = hn::Set(d, kWide ? 0x1.8p52 : 0x1.8p23);
  const V rounded = hn::MulAdd(x, hn::Set(d, 2 * std::numbers::inv_pi_v<T>), rounder),
          n = hn::Sub(rounded, rounder);
  V r = hn::NegMulAdd(n, hn::Set(d, std::numbers::pi_v<T> / 2), x);
  r = hn::NegMulAdd(n, hn::Set(d, T(kWide ? 6.123233995736766e-17 : -4.371138828673793e-8)), r);
  r = hn::NegMulAdd(n, hn::Set(d, T(kWide ? -1.4973849048591698e-33 : -1.7151245100058819e-15)), r);
  const V z = hn::Mul(r, r);
  const V sine = hn::NegMulAdd(hn::Mul(r, z), FactorialSeries < 3, 2, -1, kWide ? 8 : 4 > (d, z), r);
  const V cosine = FactorialSeries < 0, 2, -1, kWide ? 9 : 6 > (d, z);
  const auto quadrant = hn::Add(hn::BitCast(du, rounded), hn::Set(du, kQuarters));
  V y = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(du, 1))), cosine, sine);
  y = hn::Xor(y, hn::BitCast(d, hn::ShiftLeft<8 * sizeof(T) - 1>(hn::ShiftRight<1>(quadrant))));
  if constexpr (kQuarters == 0) y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, y);
  // The reduction needs fused multiply-adds.
  const T limit = !HWY_NATIVE_FMA ? 0 : kWide ? 0x1p30 : 0x1p16;
  return WithRareLanes(d, hn::Not(hn::Lt(hn::Abs(x), hn::Set(d, limit))), y, x, x,
                       [](T a, T /*same*/) { return kQuarters == 0 ? std::sin(a) : std::cos(a); });
}

// x^y for a positive x, both finite. The logarithm is kept as the sum of two numbers, since y magnifies its
// error.
template <class D, class V>
HWY_INLINE V PositivePower(D d, V x, V y) {
  const auto [exponent, f, s, series] = SplitForLog(d, x);
  const V twice = hn::Add(s, s);
  // What rounding took from s, times 2 + f. The logarithm's slope in s is (2 + f) / (1 + s).
  const V lost = hn::NegMulAdd(s, f, hn::Sub(f, twice));
  const V small = hn::MulAdd(exponent, hn::Set(d, kLn2Low64),
                             hn::MulAdd(s, series, hn::Div(lost, hn::Add(hn::Set(d, 1), s))));
  const V whole = hn::Mul(exponent, hn::Set(d, kLn2High64)), sum = hn::Add(whole, twice);
  const V rest = hn::Add(hn::Add(hn::Sub(whole, sum), twice), small);
  const V high = hn::Add(sum, rest), low = hn::Add(hn::Sub(sum, high), rest);
  const V product = hn::Mul(y, high);
  const V tail = hn::MulAdd(y, low, hn::MulSub(y, high, product));
  return Exp64(d, product, hn::IfThenElseZero(hn::Lt(hn::Abs(product), hn::Set(d, 1000)), tail));
}

// |x|^|y| for a whole |y| up to kLargestSquared, by squaring, which is exact wherever the result can be.
inline constexpr int kLargestSquared = 15;

template <class D, class V>
HWY_INLINE V WholePower(D d, V x, V y) {
  V power = hn::Set(d, 1);
  for (int bit = (kLargestSquared + 1) / 2; bit > 0; bit /= 2) {
    const auto has_bit = hn::Ge(y, hn::Set(d, bit));
    power = hn::Mul(power, power);
    power = hn::IfThenElse(has_bit, hn::Mul(power, x), power);
    y = hn::IfThenElse(has_bit, hn::Sub(y, hn::Set(d, bit)), y);
  }
  return power;
}

}  // namespace math_detail

template <OfDoubles D, class V>
HWY_INLINE V SquareRoot(D /*d*/, V x) {
  return hn::Sqrt(x);
}

// Within 2 ULP.
template <OfDoubles D, class V>
HWY_NOINLINE V Exp(D d, V x) {
  return math_detail::Exp64(d, x);
}

// Within 4 ULP.
template <OfDoubles D, class V>
HWY_NOINLINE V Expm1(D d, V x) {
  return math_detail::Expm164(d, x);
}

// Within 2 ULP.
template <OfDoubles D, class V>
HWY_NOINLINE V Log(D d, V x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto [exponent, f, s, series] = math_detail::SplitForLog(d, x);
  // 2 s = f - s f, which leaves the exact f as the largest term.
  const V small = hn::MulAdd(s, hn::Sub(series, f), hn::Mul(exponent, hn::Set(d, math_detail::kLn2Low64)));
  V y = hn::MulAdd(exponent, hn::Set(d, math_detail::kLn2High64), hn::Add(f, small));
  y = hn::IfThenElse(hn::Lt(x, hn::Set(d, kInfinity)), y, x);
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -kInfinity), y);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, std::numeric_limits<double>::quiet_NaN()), y);
}

// Within 5 ULP, and never outside [-1, 1].
template <OfDoubles D, class V>
HWY_NOINLINE V Tanh(D d, V x) {
  const V magnitude = AtMost(hn::Abs(x), hn::Set(d, 20));  // From there on it rounds to 1.
  const V grown = math_detail::Expm164(d, hn::Add(magnitude, magnitude));
  return hn::CopySign(hn::Div(grown, hn::Add(grown, hn::Set(d, 2))), x);
}

// Within 4 ULP, and never outside [0, 1].
template <OfDoubles D, class V>
HWY_NOINLINE V Sigmoid(D d, V x) {
  const V one = hn::Set(d, 1);
  return hn::Div(one, hn::Add(one, math_detail::Exp64(d, hn::Neg(x))));
}

// Within 3 ULP.
template <class D, class V>
HWY_INLINE V Log1p(D d, V x) {
  const V one = hn::Set(d, 1);
  const V sum = hn::Add(x, one);
  // The quotient makes up for the rounding of the sum.
  const V y = hn::Mul(Log(d, sum), hn::Div(x, hn::Sub(sum, one)));
  return hn::IfThenElse(
      hn::Or(hn::Eq(sum, one), hn::Eq(x, hn::Set(d, std::numeric_limits<hn::TFromD<D>>::infinity()))), x, y);
}

// Both are within 3 ULP.
template <class D, class V>
HWY_NOINLINE V Sin(D d, V x) {
  return math_detail::ShiftedSine<0>(d, x);
}
template <class D, class V>
HWY_NOINLINE V Cos(D d, V x) {
  return math_detail::ShiftedSine<1>(d, x);
}

// Within 1 ULP for float32, which is computed as float64, and within 16 for float64. Whole powers and square
// roots are exact where they can be.
template <class D, class V>
HWY_NOINLINE V Pow(D d, V x, V y) {
  using T = hn::TFromD<D>;
  const V magnitude = hn::Abs(x), zero = hn::Zero(d), half = hn::Mul(y, hn::Set(d, 0.5));
  const auto is_whole = hn::Eq(y, hn::Floor(y));
  auto is_usual = hn::And(hn::And(hn::IsFinite(x), hn::IsFinite(y)),
                          hn::Or(hn::Gt(x, zero), hn::And(hn::Lt(x, zero), is_whole)));
  V power = zero;
  if constexpr (!HWY_NATIVE_FMA) {
    is_usual = hn::FirstN(d, 0);
  } else if constexpr (OfDoubles<D>) {
    const auto is_small = hn::And(is_whole, hn::Le(hn::Abs(y), hn::Set(d, math_detail::kLargestSquared)));
    if (!hn::AllTrue(d, is_small)) power = math_detail::PositivePower(d, magnitude, y);
    if (!hn::AllFalse(d, is_small)) {
      const V whole = math_detail::WholePower(d, magnitude, hn::Abs(y));
      power = hn::IfThenElse(is_small, hn::IfThenElse(hn::Lt(y, zero), hn::Div(hn::Set(d, 1), whole), whole),
                             power);
    }
    // The C library gives 10^20 and 9^1.5 exactly, and results at the ends of the range.
    const V quarters = hn::Mul(y, hn::Set(d, 4));
    const auto may_be_exact = hn::AndNot(is_small, hn::Eq(quarters, hn::Floor(quarters)));
    is_usual =
        hn::And(hn::AndNot(may_be_exact, is_usual), hn::Eq(power, Between(d, power, 0x1p-1000, 0x1p1000)));
  } else {
    const hn::Repartition<double, D> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    float bases[hn::MaxLanes(D())], exponents[hn::MaxLanes(D())];
    hn::StoreU(magnitude, d, bases);
    hn::StoreU(y, d, exponents);
    for (size_t i = 0; i < std::size(bases); i += hn::MaxLanes(wide)) {
      const auto logarithm = Log(wide, hn::PromoteTo(wide, hn::LoadU(narrow, bases + i)));
      const auto product = hn::Mul(logarithm, hn::PromoteTo(wide, hn::LoadU(narrow, exponents + i)));
      hn::StoreU(hn::DemoteTo(narrow, Exp(wide, product)), narrow, bases + i);
    }
    power = hn::LoadU(d, bases);
  }
  const auto is_odd = hn::AndNot(hn::Eq(half, hn::Floor(half)), is_whole);
  power = hn::IfThenElse(is_odd, hn::CopySign(power, x), power);
  // Zeros are common after a rectifier.
  const auto vanishes = hn::And(hn::Eq(x, zero), hn::Gt(y, zero));
  power = hn::IfThenElse(vanishes, hn::IfThenElseZero(is_odd, x), power);
  return math_detail::WithRareLanes(d, hn::Not(hn::Or(is_usual, vanishes)), power, x, y,
                                    [](T a, T b) { return b == 0 ? 1 : std::pow(a, b); });
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
