// Transcendental functions of float32 vectors, compiled once for each Highway target.
//
// Each gives NaN for NaN and its limit at the infinities. Errors are in units in the last place, against the
// exact value. Exp, Sigmoid and Erfc may flush a result below 2^-125 to zero. The coefficients are minimax
// fits for relative error. The thread must take subnormal numbers as zero.

#if defined(RUNNEL_CPU_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_VECTOR_MATH_INL_H
#undef RUNNEL_CPU_VECTOR_MATH_INL_H
#else
#define RUNNEL_CPU_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Min and Max with a bound that is not NaN, which keep a NaN in x. On x86 the second operand wins a tie or a
// NaN; elsewhere Highway does not say which does.
template <class V>
HWY_INLINE V AtMost(V x, V bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(bound, x);
#else
  return hn::IfThenElse(hn::Gt(x, bound), bound, x);
#endif
}

template <class V>
HWY_INLINE V AtLeast(V x, V bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(bound, x);
#else
  return hn::IfThenElse(hn::Lt(x, bound), bound, x);
#endif
}

template <class D, class V>
HWY_INLINE V Between(D d, V x, hn::TFromD<D> low, hn::TFromD<D> high) {
  return AtMost(AtLeast(x, hn::Set(d, low)), hn::Set(d, high));
}

// The coefficients start with the constant term.
template <class D, class V, class... Rest>
HWY_INLINE V Polynomial(D d, [[maybe_unused]] V x, hn::TFromD<D> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(Polynomial(d, x, rest...), x, hn::Set(d, first));
  }
}

namespace math_detail {

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693145751953125F;
inline constexpr float kLn2Low = 1.42860682e-6F;

template <class V>
struct Reduced {
  V r, scale;
};

// x = n ln 2 + r, for the nearest integer n. The scale's biased exponent is sign * n + bias.
template <class D, class V>
HWY_INLINE Reduced<V> Reduce(D d, V x, float sign, float bias) {
  // The sum rounds to an integer, and leaves the exponent in the low bits.
  const V rounder = hn::Set(d, 0x1.8p23F + bias);
  const V rounded = hn::MulAdd(x, hn::Set(d, sign * 1.44269504F), rounder);
  const V n = hn::Sub(rounded, rounder);
  return {hn::NegMulAdd(n, hn::Set(d, sign * kLn2Low), hn::NegMulAdd(n, hn::Set(d, sign * kLn2High), x)),
          hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)))};
}

// e^(x + tail), for x in [-87.5, 89] and a tail below x's last place. Zero at the lower end of that range.
template <class D, class V, class... Tail>
HWY_INLINE V ExpInRange(D d, V x, Tail... tail) {
  // The scale is 2^(n - 1). 2^n itself would overflow at n = 128, where the result may still be finite.
  auto [r, scale] = Reduce(d, x, 1, 126);
  ((r = hn::Add(r, tail)), ...);
  const V twice =
      Polynomial(d, r, 2.0F, 2.0F, 0.99999988F, 0.333330422F, 0.083336778F, 0.0167374704F, 0.00276291184F);
  return hn::Mul(twice, scale);
}

// square - x * x, where `square` is that product rounded.
template <class D, class V>
HWY_INLINE V SquareExcess([[maybe_unused]] D d, V x, V square) {
#if HWY_NATIVE_FMA
  return hn::NegMulAdd(x, x, square);
#else
  const V high = hn::And(x, hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), 0xFFFFF000U)));
  return hn::NegMulAdd(hn::Sub(x, high), hn::Add(x, high), hn::NegMulAdd(high, high, square));
#endif
}

}  // namespace math_detail

// Correctly rounded.
template <class D, class V>
HWY_INLINE V SquareRoot([[maybe_unused]] D d, V x) {
#if HWY_TARGET <= HWY_AVX3
  // Markstein's iteration, in a third of the divider's time. Outside this range its residual would be
  // inexact.
  if (HWY_LIKELY(hn::AllTrue(d, hn::Eq(x, Between(d, x, 0x1p-100F, 0x1p126F))))) {
    const V half = hn::Set(d, 0.5F), inverse = hn::ApproximateReciprocalSqrt(x);
    const V rough = hn::Mul(x, inverse), slope = hn::Mul(half, inverse);
    const V error = hn::NegMulAdd(rough, slope, half);
    const V root = hn::MulAdd(rough, error, rough);
    return hn::MulAdd(hn::NegMulAdd(root, root, x), hn::MulAdd(slope, error, slope), root);
  }
#endif
  return hn::Sqrt(x);
}

// Within 2 ULP.
template <class D, class V>
HWY_INLINE V Exp(D d, V x) {
  return math_detail::ExpInRange(d, Between(d, x, -87.5F, 89.0F));
}

// Within 2 ULP.
template <class D, class V>
HWY_INLINE V Log(D d, V x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr int32_t kSqrtHalfBits = 0x3F3504F3;
  const hn::RebindToUnsigned<D> du;
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(du, x);
  // x = 2^e * (1 + m), with 1 + m between the roots of 1/2 and 2.
  const auto exponent = hn::ShiftRight<23>(hn::BitCast(di, hn::Sub(bits, hn::Set(du, kSqrtHalfBits))));
  const V e = hn::ConvertTo(d, exponent);
  const V m =
      hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(hn::BitCast(du, exponent)))), hn::Set(d, 1.0F));
  const V series = Polynomial(d, m, -0.5F, 0.333333313F, -0.250008196F, 0.200012267F, -0.166233569F,
                              0.142017573F, -0.131601825F, 0.127615765F, -0.0763449669F);
  const V small = hn::MulAdd(hn::Mul(m, m), series, hn::Mul(e, hn::Set(d, math_detail::kLn2Low)));
  V y = hn::MulAdd(e, hn::Set(d, math_detail::kLn2High), hn::Add(m, small));
  y = hn::IfThenElse(hn::Lt(x, hn::Set(d, kInfinity)), y, x);
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -kInfinity), y);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, std::numeric_limits<float>::quiet_NaN()), y);
}

// Within 5 ULP.
template <class D, class V>
HWY_INLINE V Expm1(D d, V x) {
  const V series =
      Polynomial(d, x, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.0083687352F, 0.00138145592F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 0.3466F)), hn::Mul(x, series),
                        hn::Sub(Exp(d, x), hn::Set(d, 1.0F)));
}

// Within 7 ULP, and never outside [-1, 1].
template <class D, class V>
HWY_INLINE V Tanh(D d, V x) {
  // The fit ends at 9.1 and passes 1 soon after, so that large arguments saturate exactly.
  const V square = AtMost(hn::Mul(x, x), hn::Set(d, 144.0F));
  const V p = Polynomial(d, square, 1.0F, 0.133775011F, 0.00349129224F, 2.05341257e-05F, 1.32429108e-08F);
  const V q = Polynomial(d, square, 1.0F, 0.46710822F, 0.0258609205F, 0.000327842426F, 7.7324836e-07F);
  return Between(d, hn::Div(hn::Mul(x, p), q), -1.0F, 1.0F);
}

// Within 3 ULP, and never outside [0, 1].
template <class D, class V>
HWY_INLINE V Sigmoid(D d, V x) {
  // With e^r as the Pade quotient p / q, this is p / (p + q 2^-n). At the lower end 2^-n is infinite.
  const auto [r, scale] = math_detail::Reduce(d, Between(d, x, -88.5F, 20.0F), -1, 127);
  const V square = hn::Mul(r, r);
  const V even = Polynomial(d, square, 1.0F, 0.1F), odd = Polynomial(d, square, 0.5F, 1.0F / 120);
  const V p = hn::MulAdd(r, odd, even), q = hn::NegMulAdd(r, odd, even);
  return hn::Div(p, hn::MulAdd(q, scale, p));
}

// Within 9 ULP, and never outside [-1, 1].
template <class D, class V>
HWY_INLINE V Erf(D d, V x) {
  // As in Tanh: the fit ends at 4, and passes 1 soon after.
  const V square = AtMost(hn::Mul(x, x), hn::Set(d, 25.0F));
  const V p = Polynomial(d, square, 1.12837911F, 0.193545431F, 0.0531018004F, 0.00388336158F, 0.00028456666F,
                         1.98678413e-06F);
  const V q =
      Polynomial(d, square, 1.0F, 0.504857719F, 0.115350157F, 0.0152072851F, 0.0011855762F, 3.74202355e-05F);
  return Between(d, hn::Div(hn::Mul(x, p), q), -1.0F, 1.0F);
}

// Within 9 ULP, far into the tail too.
template <class D, class V>
HWY_INLINE V Erfc(D d, V x) {
  const V a = AtMost(hn::Abs(x), hn::Set(d, 9.35F));
  const V square = hn::Mul(a, a);
  const V gaussian = math_detail::ExpInRange(d, hn::Neg(square), math_detail::SquareExcess(d, a, square));
  const V p = Polynomial(d, a, 1.0F, 1.22939277F, 0.722094834F, 0.224658445F, 0.0318270326F);
  const V q = Polynomial(d, a, 1.0F, 2.35777235F, 2.38254929F, 1.30760372F, 0.398227364F, 0.056411095F);
  const V y = hn::Mul(gaussian, hn::Div(p, q));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(hn::Set(d, 2.0F), y), y);
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
