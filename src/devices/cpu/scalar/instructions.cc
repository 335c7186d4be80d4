#include "devices/cpu/scalar/instructions.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/subnormals.h"

namespace runnel::cpu::scalar {
namespace {

template <class T>
T Read(const Register& from) {
  T value;
  std::memcpy(&value, from.bytes, sizeof(T));
  return value;
}

// Writes the result, and goes on.
template <class T>
Exit Finish(const Instruction* at, Register* registers, float latest, float previous, T result) {
  std::memcpy(registers[at->out].bytes, &result, sizeof(T));
  if constexpr (std::is_same_v<T, float>) previous = std::exchange(latest, result);
  return at[1].run(at + 1, registers, latest, previous);
}

Exit BranchWhen(bool condition, const Instruction* at, Register* registers, float latest, float previous) {
  if (condition) return at;
  return at[1].run(at + 1, registers, latest, previous);
}

// An op is a function object. One with a member Handles leaves other values to the portable kernel.
template <class Op, class... Args>
concept Partial = requires(Args... args) {
  Op::Handles(args...);
};

template <class Op, class... Args>
Exit Evaluate(const Instruction* at, Register* registers, float latest, float previous, Args... args) {
  if constexpr (Partial<Op, Args...>) {
    if (!Op::Handles(args...)) return at;
  }
  return Finish(at, registers, latest, previous, Op()(args...));
}

template <class Op, class T>
Exit RunUnary(const Instruction* at, Register* registers, float latest, float previous) {
  return Evaluate<Op>(at, registers, latest, previous, Read<T>(registers[at->a]));
}

template <class Op, class T>
Exit RunBinary(const Instruction* at, Register* registers, float latest, float previous) {
  return Evaluate<Op>(at, registers, latest, previous, Read<T>(registers[at->a]), Read<T>(registers[at->b]));
}

template <class Op, Place kA, Place kB>
Exit RunFrom(const Instruction* at, Register* registers, float latest, float previous) {
  const auto operand = [&](Place place, int32_t index) {
    return place == kRegister ? Read<float>(registers[index]) : place == kLatest ? latest : previous;
  };
  return Finish(at, registers, latest, previous, Op()(operand(kA, at->a), operand(kB, at->b)));
}

template <class Op, Place kA>
constexpr std::array<Handler, 3> kHandlerRow = {RunFrom<Op, kA, kRegister>, RunFrom<Op, kA, kLatest>,
                                                RunFrom<Op, kA, kPrevious>};
template <class Op>
constexpr HandlerTable kHandlerTable = {kHandlerRow<Op, kRegister>, kHandlerRow<Op, kLatest>,
                                        kHandlerRow<Op, kPrevious>};

template <class Op, class T, bool kWhen>
Exit RunBranch(const Instruction* at, Register* registers, float latest, float previous) {
  return BranchWhen(Op()(Read<T>(registers[at->a]), Read<T>(registers[at->b])) == kWhen, at, registers,
                    latest, previous);
}

template <class T>
Exit RunSelect(const Instruction* at, Register* registers, float latest, float previous) {
  return Finish(at, registers, latest, previous,
                Read<T>(registers[Read<bool>(registers[at->a]) ? at->b : at->c]));
}

// Integers wrap around.
template <class Op>
struct Wrapping {
  template <class T, class... Rest>
  T operator()(T first, Rest... rest) const {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      using Bits = std::make_unsigned_t<T>;
      return static_cast<T>(Op()(static_cast<Bits>(first), static_cast<Bits>(rest)...));
    } else {
      return static_cast<T>(Op()(first, rest...));
    }
  }
};

template <class Op>
struct Division : Op {
  // An integer divisor of 0 is an error, and one of -1 may overflow.
  template <std::integral T>
  static bool Handles(T /*a*/, T b) {
    return b != 0 && b != -1;
  }
};

struct Remainder {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return a % b;
    } else {
      return std::fmod(Flushed(a), Flushed(b));
    }
  }
};

struct FlooredRemainder {
  template <class T>
  T operator()(T a, T b) const {
    const T remainder = Remainder()(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
};

struct FlooredQuotient {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    } else {
      return std::floor(a / b);
    }
  }
};

template <class To>
struct Conversion {
  template <std::floating_point From>
  requires(kIndices.contains(kDTypeOf<To>)) static bool Handles(From x) {
    return std::abs(x) < -static_cast<From>(std::numeric_limits<To>::min());
  }
  template <class From>
  To operator()(From x) const {
    return static_cast<To>(x);
  }
};

template <DTypeSet kTypes, class Choose>
Implementation ForType(DType dtype, const Choose& choose) {
  Implementation found;
  if (kTypes.contains(dtype)) {
    Dispatch<kTypes>(dtype, [&]<class T>() { found = choose(T()); }).IgnoreError();
  }
  return found;
}

template <DTypeSet kTypes, class Op>
Implementation Unary(DType dtype) {
  return ForType<kTypes>(dtype, []<class T>(T) { return Implementation{RunUnary<Op, T>, Partial<Op, T>}; });
}

template <DTypeSet kTypes, class Op>
Implementation Binary(DType dtype) {
  return ForType<kTypes>(dtype, []<class T>(T) {
    return Implementation{RunBinary<Op, T>, Partial<Op, T, T>};
  });
}

template <class Op>
Implementation Arithmetic(DType dtype) {
  Implementation found = Binary<kFloating | kIndices, Op>(dtype);
  if (dtype == DType::kFloat32) found.by_place = &kHandlerTable<Op>;
  return found;
}

template <DTypeSet kTypes, class Op>
Implementation Comparison(DType dtype) {
  return ForType<kTypes>(dtype, []<class T>(T) {
    return Implementation{
        RunBinary<Op, T>, false, nullptr, {RunBranch<Op, T, false>, RunBranch<Op, T, true>}};
  });
}

Implementation Selection(DType dtype) {
  return ForType<kRegisterTypes>(dtype, []<class T>(T) { return Implementation{RunSelect<T>}; });
}

constexpr auto kMaximum = [](auto a, auto b) { return b < a || std::isnan(a) ? a : b; };
constexpr auto kMinimum = [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; };
constexpr auto kAbs = []<class T>(T x) -> T {
  if constexpr (std::is_integral_v<T>) {
    return x < 0 ? Wrapping<std::negate<>>()(x) : x;
  } else {
    return std::abs(x);
  }
};

struct Entry {
  OpId op;
  Implementation (*find)(DType);
};

constexpr DTypeSet kNumbers = kFloating | kIndices;
constexpr DTypeSet kBits = kIndices | DType::kBool;

#define RUNNEL_OF_FLOAT(...) Unary<kFloating, decltype([](auto x) { return __VA_ARGS__; })>
constexpr Entry kEntries[] = {
    {OpId::kAdd, Arithmetic<Wrapping<std::plus<>>>},
    {OpId::kSub, Arithmetic<Wrapping<std::minus<>>>},
    {OpId::kMul, Arithmetic<Wrapping<std::multiplies<>>>},
    {OpId::kDiv, Arithmetic<Division<std::divides<>>>},
    {OpId::kFloorDiv, Binary<kNumbers, Division<FlooredQuotient>>},
    {OpId::kFloorMod, Binary<kNumbers, Division<FlooredRemainder>>},
    {OpId::kRem, Binary<kNumbers, Division<Remainder>>},
    {OpId::kMaximum, Arithmetic<decltype(kMaximum)>},
    {OpId::kMinimum, Arithmetic<decltype(kMinimum)>},
    {OpId::kEqual, Comparison<kRegisterTypes, std::equal_to<>>},
    {OpId::kNotEqual, Comparison<kRegisterTypes, std::not_equal_to<>>},
    {OpId::kLess, Comparison<kNumbers, std::less<>>},
    {OpId::kLessEqual, Comparison<kNumbers, std::less_equal<>>},
    {OpId::kAnd, Binary<kBits, Wrapping<std::bit_and<>>>},
    {OpId::kOr, Binary<kBits, Wrapping<std::bit_or<>>>},
    {OpId::kXor, Binary<kBits, Wrapping<std::bit_xor<>>>},
    {OpId::kNot, Unary<DType::kBool, std::logical_not<>>},
    {OpId::kSelect, Selection},
    {OpId::kNeg, Unary<kNumbers, Wrapping<std::negate<>>>},
    {OpId::kAbs, Unary<kNumbers, decltype(kAbs)>},
    {OpId::kIsNan, RUNNEL_OF_FLOAT(std::isnan(x))},
    {OpId::kIsFinite, RUNNEL_OF_FLOAT(std::isfinite(x))},
    {OpId::kFloor, RUNNEL_OF_FLOAT(std::floor(x))},
    {OpId::kCeil, RUNNEL_OF_FLOAT(std::ceil(x))},
    {OpId::kRound, RUNNEL_OF_FLOAT(std::rint(x))},
    {OpId::kSqrt, RUNNEL_OF_FLOAT(std::sqrt(x))},
    {OpId::kRsqrt, RUNNEL_OF_FLOAT(1 / std::sqrt(x))},
    {OpId::kExp, RUNNEL_OF_FLOAT(std::exp(x))},
    {OpId::kExpm1, RUNNEL_OF_FLOAT(std::expm1(x))},
    {OpId::kLog, RUNNEL_OF_FLOAT(std::log(Flushed(x)))},
    {OpId::kLog1p, RUNNEL_OF_FLOAT(std::log1p(x))},
    {OpId::kSin, RUNNEL_OF_FLOAT(std::sin(x))},
    {OpId::kCos, RUNNEL_OF_FLOAT(std::cos(x))},
    {OpId::kTanh, RUNNEL_OF_FLOAT(std::tanh(x))},
    {OpId::kSigmoid, RUNNEL_OF_FLOAT(1 / (1 + std::exp(-x)))},
    {OpId::kErf, RUNNEL_OF_FLOAT(std::erf(x))},
    {OpId::kErfc, RUNNEL_OF_FLOAT(std::erfc(x))},
};
#undef RUNNEL_OF_FLOAT

}  // namespace

Implementation FindImplementation(OpId op, DType operand, DType result) {
  if (op == OpId::kCast) {
    return ForType<kRegisterTypes>(
        result, [&]<class To>(To) { return Unary<kRegisterTypes, Conversion<To>>(operand); });
  }
  for (const Entry& entry : kEntries) {
    if (entry.op == op) return entry.find(operand);
  }
  return {};
}

// A load that is wider than the store before it would stall, so moves have types too.
Handler MoveHandler(DType dtype) { return Unary<kRegisterTypes, std::identity>(dtype).compute; }

Exit Jump(const Instruction* at, Register* registers, float latest, float previous) {
  return BranchWhen(true, at, registers, latest, previous);
}

Exit BranchIf(const Instruction* at, Register* registers, float latest, float previous) {
  return BranchWhen(Read<bool>(registers[at->a]), at, registers, latest, previous);
}

Exit BranchUnless(const Instruction* at, Register* registers, float latest, float previous) {
  return BranchWhen(!Read<bool>(registers[at->a]), at, registers, latest, previous);
}

Exit BranchIfIndexIs(const Instruction* at, Register* registers, float latest, float previous) {
  return BranchWhen(Read<int32_t>(registers[at->a]) == at->b, at, registers, latest, previous);
}

Exit Trap(const Instruction* at, Register* /*registers*/, float /*latest*/, float /*previous*/) { return at; }

Exit Stop(const Instruction* /*at*/, Register* /*registers*/, float /*latest*/, float /*previous*/) {
  return nullptr;
}

}  // namespace runnel::cpu::scalar
