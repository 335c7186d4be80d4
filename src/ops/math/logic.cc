// Comparisons, logic, bitwise ops and Select.
#include <bit>
#include <cmath>

#include "core/object.h"
#include "ops/math/elementwise.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// How a loop takes an element: strings by reference.
template <class T>
using Passed = std::conditional_t<std::is_trivially_copyable_v<T>, T, const T&>;

struct EqualOp {
  static constexpr DTypeSet kTypes = kNumeric | DType::kBool | DType::kString;
  template <class T>
  static bool Apply(Passed<T> a, Passed<T> b) {
    return a == b;
  }
};

struct NotEqualOp {
  static constexpr DTypeSet kTypes = EqualOp::kTypes;
  template <class T>
  static bool Apply(Passed<T> a, Passed<T> b) {
    return a != b;
  }
};

struct LessOp {
  static constexpr DTypeSet kTypes = kReal;
  template <class T>
  static bool Apply(T a, T b) {
    return a < b;
  }
};

struct LessEqualOp {
  static constexpr DTypeSet kTypes = kReal;
  template <class T>
  static bool Apply(T a, T b) {
    return a <= b;
  }
};

struct IsNanOp {
  static constexpr DTypeSet kTypes = kFloating;
  template <class T>
  static bool Apply(T x) {
    return std::isnan(x);
  }
};

struct IsFiniteOp {
  static constexpr DTypeSet kTypes = kFloating;
  template <class T>
  static bool Apply(T x) {
    return std::isfinite(x);
  }
};

struct Bitwise {
  static constexpr DTypeSet kTypes = kIntegers | DType::kBool;
};

// The other operand, if one is a constant `neutral` of dtype bool.
Value DropNeutralFlag(const Values& inputs, bool neutral) {
  if (inputs[0].dtype() != DType::kBool) return {};
  for (int i = 0; i < 2; ++i) {
    const Value other = inputs[1 - i];
    if (Absorbs(other.shape(), inputs[i].shape()) && IsAllNumber(inputs[i], neutral ? 1 : 0)) return other;
  }
  return {};
}

struct AndOp : Bitwise {
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(a & b);
  }
  static Value Simplify(const Values& inputs) { return DropNeutralFlag(inputs, true); }
};

struct OrOp : Bitwise {
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(a | b);
  }
  static Value Simplify(const Values& inputs) { return DropNeutralFlag(inputs, false); }
};

struct XorOp : Bitwise {
  template <class T>
  static T Apply(T a, T b) {
    return static_cast<T>(a ^ b);
  }
};

struct NotOp : Bitwise {
  template <class T>
  static T Apply(T x) {
    if constexpr (std::is_same_v<T, bool>) {
      return !x;
    } else {
      return static_cast<T>(~x);
    }
  }
};

struct Shift {
  static constexpr DTypeSet kTypes = kIntegers;
  static constexpr float kNanoseconds = 1;
  template <class T>
  static T Clamped(T bits) {
    return std::clamp<T>(bits, 0, 8 * sizeof(T) - 1);
  }
};

struct LeftShiftOp : Shift {
  template <class T>
  static T Apply(T x, T bits) {
    return static_cast<T>(Wrapping(x) << Clamped(bits));
  }
};

struct RightShiftOp : Shift {
  template <class T>
  static T Apply(T x, T bits) {
    return static_cast<T>(x >> Clamped(bits));
  }
};

struct PopulationCountOp : Shift {
  template <class T>
  static uint8_t Apply(T x) {
    return std::popcount(static_cast<std::make_unsigned_t<T>>(x));
  }
};

// The condition is read as a byte, which vectorises where a bool does not.
template <class T>
T Choose(uint8_t condition, Passed<T> a, Passed<T> b) {
  return condition != 0 ? a : b;
}

ElementLoop ParseSelect(NodeSpec& node) {
  node.Expect(0, DType::kBool);
  node.ExpectSame(2, 1);
  const DType dtype = node.dtype(1);
  ElementLoop loop;
  if (kHandles.contains(dtype)) {
    loop = LoopOf<&Choose<Handle>, false>(10);
  } else if (kHalves.contains(dtype)) {
    loop = LoopOf<&Choose<uint16_t>, true>();
  } else {
    OrThrow(Dispatch<EqualOp::kTypes>(dtype, [&]<class T>() { loop = LoopOf<&Choose<T>, true>(); }));
  }
  loop.result = dtype;
  return loop;
}

Value SimplifySelect(const Values& inputs) {
  const Value condition = inputs[0];
  if (condition.op() == OpId::kNot) return Select(condition.inputs()[0], inputs[2], inputs[1]);
  const bool first = inputs[1] == inputs[2] || IsAllNumber(condition, 1);
  if (!first && !IsAllNumber(condition, 0)) return {};
  const Value chosen = inputs[first ? 1 : 2];
  Shape shape = chosen.shape();
  for (const Value input : inputs) {
    if (input == chosen || Absorbs(chosen.shape(), input.shape())) continue;
    if (!chosen.shape().is_static() || !input.shape().is_static()) return {};
    shape = OrThrow(Broadcast(shape, input.shape()));
  }
  if (shape == chosen.shape()) return chosen;
  return BroadcastTo(chosen, IntsConst(chosen.builder(), {shape.begin(), shape.end()}));
}

constexpr ElementwiseRule kSelect = {
    .arity = 3,
    .parse = ParseSelect,
    .simplify = SimplifySelect,
    .grad = [](const Values& inputs, Value /*y*/, Value dy) {
      return Values{Value(), KeepWhere(inputs[0], dy), ZeroWhere(inputs[0], dy)};
    }};

}  // namespace

void RegisterLogicOps(OpRegistry& ops) {
  DefineElementwise<EqualOp>(ops, OpId::kEqual);
  DefineElementwise<NotEqualOp>(ops, OpId::kNotEqual);
  DefineElementwise<LessOp>(ops, OpId::kLess);
  DefineElementwise<LessEqualOp>(ops, OpId::kLessEqual);
  DefineElementwise<IsNanOp>(ops, OpId::kIsNan);
  DefineElementwise<IsFiniteOp>(ops, OpId::kIsFinite);
  DefineElementwise<AndOp>(ops, OpId::kAnd);
  DefineElementwise<OrOp>(ops, OpId::kOr);
  DefineElementwise<XorOp>(ops, OpId::kXor);
  DefineElementwise<NotOp>(ops, OpId::kNot);
  DefineElementwise<LeftShiftOp>(ops, OpId::kLeftShift);
  DefineElementwise<RightShiftOp>(ops, OpId::kRightShift);
  DefineElementwise<PopulationCountOp>(ops, OpId::kPopulationCount);
  ops.Define(OpId::kSelect, ElementwiseDef<kSelect>());
}

}  // namespace runnel
