// What the machine of instructions.h does to one vector, compiled once for each Highway target.

#if defined(RUNNEL_CPU_VECTOR_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_CPU_VECTOR_OPS_INL_H
#undef RUNNEL_CPU_VECTOR_OPS_INL_H
#else
#define RUNNEL_CPU_VECTOR_OPS_INL_H
#endif

#include "devices/cpu/vector/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE::lanes {

// The bits of a float that is 1 where the mask holds, and 0 elsewhere.
template <class V, class Mask>
HWY_INLINE V Truth(V /*model*/, Mask mask) {
  const hn::DFromV<V> d;
  return hn::IfThenElseZero(mask, hn::BitCast(d, hn::Set(hn::RebindToFloat<decltype(d)>(), 1)));
}

template <class V>
HWY_INLINE V Sign(V x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), Like(x, 0)), hn::CopySign(Like(x, 1), x), hn::Abs(x));
}

// Adding the limit leaves no bits for a fraction. Highway's fallback for Round errs just below a half.
template <class V>
HWY_INLINE V RoundToEven(V x) {
  const V magnitude = hn::Abs(x), limit = Like(x, 1 / std::numeric_limits<hn::TFromV<V>>::epsilon());
  return hn::IfThenElse(hn::Lt(magnitude, limit), hn::CopySign(hn::Sub(hn::Add(magnitude, limit), limit), x),
                        x);
}

// Integer arithmetic is done without a sign, so that it wraps around in plain C++ too.
template <class V>
HWY_INLINE auto Unsigned(V x) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x);
}

// Highway 1.0 has no product of 64-bit integers. The compiler vectorises this one where the processor has.
template <class V>
HWY_INLINE V WrappingProduct(V a, V b) {
  using T = hn::TFromV<V>;
  if constexpr (sizeof(T) == 4) {
    return hn::Mul(a, b);
  } else {
    T first[kLanesOf<T>], second[kLanesOf<T>];
    Store(a, first);
    Store(b, second);
    for (int64_t i = 0; i < kLanesOf<T>; ++i) first[i] *= second[i];
    return Load(first);
  }
}

// The elementwise ops that have vector code, each with its rough cycles for a vector of float32.
template <OpId, bool kOnIntegers>
struct VectorOp {
  static constexpr int kCycles = 0;
};

#define RUNNEL_VECTOR_OP(name, on_integers, cycles, arity, commutes, ...) \
  template <>                                                             \
  struct VectorOp<OpId::k##name, on_integers> {                           \
    static constexpr int kCycles = cycles, kArity = arity;                \
    static constexpr bool kCommutes = commutes;                           \
    template <class V>                                                    \
    static HWY_INLINE auto Apply(V x, [[maybe_unused]] V a) {             \
      [[maybe_unused]] const hn::DFromV<V> d;                             \
      return __VA_ARGS__;                                                 \
    }                                                                     \
  }
#define RUNNEL_UNARY(name, cycles, ...) RUNNEL_VECTOR_OP(name, false, cycles, 1, true, __VA_ARGS__)
#define RUNNEL_BINARY(name, cycles, ...) RUNNEL_VECTOR_OP(name, false, cycles, 2, false, __VA_ARGS__)
#define RUNNEL_COMMUTATIVE(name, cycles, ...) RUNNEL_VECTOR_OP(name, false, cycles, 2, true, __VA_ARGS__)
#define RUNNEL_INTEGER_UNARY(name, ...) RUNNEL_VECTOR_OP(name, true, 1, 1, true, __VA_ARGS__)
#define RUNNEL_INTEGER_BINARY(name, ...) RUNNEL_VECTOR_OP(name, true, 1, 2, false, __VA_ARGS__)
#define RUNNEL_INTEGER_COMMUTATIVE(name, ...) RUNNEL_VECTOR_OP(name, true, 1, 2, true, __VA_ARGS__)

RUNNEL_COMMUTATIVE(Add, 1, hn::Add(x, a));
RUNNEL_BINARY(Sub, 1, hn::Sub(x, a));
RUNNEL_COMMUTATIVE(Mul, 1, hn::Mul(x, a));
RUNNEL_BINARY(Div, 6, hn::Div(x, a));
RUNNEL_BINARY(Pow, 80, Pow(d, x, a));
RUNNEL_BINARY(Maximum, 2, Maximum(x, a));
RUNNEL_BINARY(Minimum, 2, Minimum(x, a));
RUNNEL_COMMUTATIVE(Equal, 1, Truth(x, hn::Eq(x, a)));
RUNNEL_COMMUTATIVE(NotEqual, 1, Truth(x, hn::Not(hn::Eq(x, a))));
RUNNEL_BINARY(Less, 1, Truth(x, hn::Lt(x, a)));
RUNNEL_BINARY(LessEqual, 1, Truth(x, hn::Le(x, a)));
RUNNEL_COMMUTATIVE(And, 1, hn::And(x, a));
RUNNEL_COMMUTATIVE(Or, 1, hn::Or(x, a));
RUNNEL_COMMUTATIVE(Xor, 1, hn::Xor(x, a));
RUNNEL_UNARY(Neg, 1, hn::Neg(x));
RUNNEL_UNARY(Abs, 1, hn::AndNot(Like(x, -0.0F), x));
RUNNEL_UNARY(Sign, 1, Sign(x));
RUNNEL_UNARY(Not, 1, hn::Xor(x, Like(x, 1)));
RUNNEL_UNARY(IsNan, 1, Truth(x, hn::IsNaN(x)));
RUNNEL_UNARY(IsFinite, 1, Truth(x, hn::IsFinite(x)));
RUNNEL_UNARY(Floor, 1, hn::CopySign(hn::Floor(x), x));
RUNNEL_UNARY(Ceil, 1, hn::CopySign(hn::Ceil(x), x));
RUNNEL_UNARY(Round, 1, RoundToEven(x));
RUNNEL_UNARY(Sqrt, 9, SquareRoot(d, x));
RUNNEL_UNARY(Rsqrt, 15, hn::Div(Like(x, 1), SquareRoot(d, x)));
RUNNEL_UNARY(Exp, 10, Exp(d, x));
RUNNEL_UNARY(Expm1, 16, Expm1(d, x));
RUNNEL_UNARY(Log, 18, Log(d, x));
RUNNEL_UNARY(Log1p, 24, Log1p(d, x));
RUNNEL_UNARY(Sin, 16, Sin(d, x));
RUNNEL_UNARY(Cos, 16, Cos(d, x));
RUNNEL_UNARY(Tanh, 12, Tanh(d, x));
RUNNEL_UNARY(Sigmoid, 14, Sigmoid(d, x));
RUNNEL_UNARY(Erf, 14, Erf(d, x));
RUNNEL_UNARY(Erfc, 24, Erfc(d, x));

RUNNEL_INTEGER_COMMUTATIVE(Add, hn::Add(Unsigned(x), Unsigned(a)));
RUNNEL_INTEGER_BINARY(Sub, hn::Sub(Unsigned(x), Unsigned(a)));
RUNNEL_INTEGER_COMMUTATIVE(Mul, WrappingProduct(Unsigned(x), Unsigned(a)));
RUNNEL_INTEGER_COMMUTATIVE(Maximum, hn::Max(x, a));
RUNNEL_INTEGER_COMMUTATIVE(Minimum, hn::Min(x, a));
RUNNEL_INTEGER_COMMUTATIVE(Equal, Truth(x, hn::Eq(x, a)));
RUNNEL_INTEGER_COMMUTATIVE(NotEqual, Truth(x, hn::Not(hn::Eq(x, a))));
RUNNEL_INTEGER_BINARY(Less, Truth(x, hn::Lt(x, a)));
RUNNEL_INTEGER_BINARY(LessEqual, Truth(x, hn::Not(hn::Lt(a, x))));
RUNNEL_INTEGER_COMMUTATIVE(And, hn::And(x, a));
RUNNEL_INTEGER_COMMUTATIVE(Or, hn::Or(x, a));
RUNNEL_INTEGER_COMMUTATIVE(Xor, hn::Xor(x, a));
RUNNEL_INTEGER_UNARY(Not, hn::Not(x));
RUNNEL_INTEGER_UNARY(Neg, hn::Sub(Unsigned(Like(x, 0)), Unsigned(x)));
RUNNEL_INTEGER_UNARY(Abs, hn::Max(x, hn::BitCast(d, hn::Sub(Unsigned(Like(x, 0)), Unsigned(x)))));
RUNNEL_INTEGER_UNARY(Sign, hn::Max(hn::Min(x, Like(x, 1)), Like(x, -1)));

#undef RUNNEL_VECTOR_OP
#undef RUNNEL_UNARY
#undef RUNNEL_BINARY
#undef RUNNEL_COMMUTATIVE
#undef RUNNEL_INTEGER_UNARY
#undef RUNNEL_INTEGER_BINARY
#undef RUNNEL_INTEGER_COMMUTATIVE

template <class T, OpId kOp, bool kOnIntegers>
inline constexpr bool kHasVectorCode = VectorOp<kOp, kOnIntegers>::kCycles > 0 &&
                                       (sizeof(T) == 4 || (kOp != OpId::kErf && kOp != OpId::kErfc));

// The opcodes from kFloatToInteger to kToUInt16.
template <Opcode kOpcode, class V>
HWY_INLINE auto Converted(V x) {
  using T = hn::TFromV<V>;
  using Integer = hwy::MakeSigned<T>;
  const TagOf<T> d;
  const TagOf<Integer> di;
  const auto bits = hn::BitCast(di, x);
  if constexpr (kOpcode == Opcode::kFloatToInteger) {
    // What is out of range, or NaN, gives the lowest integer, as on x86.
    const V lowest = Like(x, static_cast<T>(std::numeric_limits<Integer>::min()));
    return hn::ConvertTo(di, hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Neg(lowest)), x, lowest));
  } else if constexpr (kOpcode == Opcode::kIntegerToFloat) {
    return hn::ConvertTo(d, bits);
  } else if constexpr (kOpcode == Opcode::kFloatToBool) {
    return Truth(x, hn::Not(hn::Eq(x, Like(x, 0))));
  } else if constexpr (kOpcode == Opcode::kIntegerToBool) {
    return Truth(bits, hn::Not(hn::Eq(bits, Like(bits, 0))));
  } else if constexpr (sizeof(T) == 8) {
    return x;
  } else if constexpr (kOpcode == Opcode::kToFloat16) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
    float each[kLanes];  // Highway's own fallback truncates.
    Store(x, each);
    for (float& value : each) value = static_cast<float>(Float16(value));
    return Load(each);
#else
    return hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), x));
#endif
  } else if constexpr (kOpcode == Opcode::kToBFloat16) {
    // Adding just under a half of the last place, or a half if that place is odd, rounds ties to even.
    const auto whole = Unsigned(x), odd = hn::And(hn::ShiftRight<16>(whole), Like(whole, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(TagOf<uint32_t>(), hn::IsNaN(x)), hn::Or(whole, Like(whole, 0x400000)),
                       hn::Add(whole, hn::Add(odd, Like(whole, 0x7FFF))));
    return hn::And(rounded, Like(whole, 0xFFFF0000));
  } else if constexpr (kOpcode == Opcode::kToUInt8 || kOpcode == Opcode::kToUInt16) {
    return hn::And(bits, Like(bits, kOpcode == Opcode::kToUInt8 ? 0xFF : 0xFFFF));
  } else {
    constexpr int kDropped = kOpcode == Opcode::kToInt8 ? 24 : 16;
    return hn::ShiftRight<kDropped>(hn::BitCast(di, hn::ShiftLeft<kDropped>(Unsigned(x))));
  }
}

}  // namespace runnel::cpu::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
