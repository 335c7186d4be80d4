#include "devices/cpu/vector/instructions.h"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/instructions.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

HWY_INLINE Floats Truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, Splat(1)); }
HWY_INLINE Floats Falsehood(hn::Mask<Tag> mask) { return hn::IfThenZeroElse(mask, Splat(1)); }

HWY_INLINE Floats Sign(Floats x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), Splat(0)), hn::CopySign(Splat(1), x), hn::Abs(x));
}

// Adding 2^23 leaves no bits for a fraction. Highway's fallback for Round errs just below a half.
HWY_INLINE Floats RoundToEven(Floats x) {
  const Floats magnitude = hn::Abs(x);
  const Floats limit = Splat(0x1p23F);
  return hn::IfThenElse(hn::Lt(magnitude, limit), hn::CopySign(hn::Sub(hn::Add(magnitude, limit), limit), x),
                        x);
}

// The elementwise ops that have vector code, each with its rough cycles for one vector.
template <OpId>
struct VectorOp {
  static constexpr int kCycles = 0;
};

#define RUNNEL_VECTOR_OP(name, cycles, arity, commutes, ...)                                    \
  template <>                                                                                   \
  struct VectorOp<OpId::k##name> {                                                              \
    static constexpr int kCycles = cycles, kArity = arity;                                      \
    static constexpr bool kCommutes = commutes;                                                 \
    static HWY_INLINE Floats Apply(Floats x, [[maybe_unused]] Floats a) { return __VA_ARGS__; } \
  }
#define RUNNEL_UNARY(name, cycles, ...) RUNNEL_VECTOR_OP(name, cycles, 1, true, __VA_ARGS__)
#define RUNNEL_BINARY(name, cycles, ...) RUNNEL_VECTOR_OP(name, cycles, 2, false, __VA_ARGS__)
#define RUNNEL_COMMUTATIVE(name, cycles, ...) RUNNEL_VECTOR_OP(name, cycles, 2, true, __VA_ARGS__)

RUNNEL_COMMUTATIVE(Add, 1, hn::Add(x, a));
RUNNEL_BINARY(Sub, 1, hn::Sub(x, a));
RUNNEL_COMMUTATIVE(Mul, 1, hn::Mul(x, a));
RUNNEL_BINARY(Div, 6, hn::Div(x, a));
RUNNEL_BINARY(Maximum, 2, Maximum(x, a));
RUNNEL_BINARY(Minimum, 2, Minimum(x, a));
RUNNEL_COMMUTATIVE(Equal, 1, Truth(hn::Eq(x, a)));
RUNNEL_COMMUTATIVE(NotEqual, 1, Falsehood(hn::Eq(x, a)));
RUNNEL_BINARY(Less, 1, Truth(hn::Lt(x, a)));
RUNNEL_BINARY(LessEqual, 1, Truth(hn::Le(x, a)));
RUNNEL_COMMUTATIVE(And, 1, hn::And(x, a));
RUNNEL_COMMUTATIVE(Or, 1, hn::Or(x, a));
RUNNEL_COMMUTATIVE(Xor, 1, hn::Xor(x, a));
RUNNEL_UNARY(Neg, 1, hn::Neg(x));
RUNNEL_UNARY(Abs, 1, hn::AndNot(Splat(-0.0F), x));
RUNNEL_UNARY(Sign, 1, Sign(x));
RUNNEL_UNARY(Not, 1, hn::Xor(x, Splat(1)));
RUNNEL_UNARY(IsNan, 1, Truth(hn::IsNaN(x)));
RUNNEL_UNARY(IsFinite, 1, Truth(hn::IsFinite(x)));
RUNNEL_UNARY(Floor, 1, hn::CopySign(hn::Floor(x), x));
RUNNEL_UNARY(Ceil, 1, hn::CopySign(hn::Ceil(x), x));
RUNNEL_UNARY(Round, 1, RoundToEven(x));
RUNNEL_UNARY(Sqrt, 9, SquareRoot(kTag, x));
RUNNEL_UNARY(Rsqrt, 15, hn::Div(Splat(1), SquareRoot(kTag, x)));
RUNNEL_UNARY(Exp, 10, Exp(kTag, x));
RUNNEL_UNARY(Expm1, 16, Expm1(kTag, x));
RUNNEL_UNARY(Log, 18, Log(kTag, x));
RUNNEL_UNARY(Log1p, 24, Log1p(kTag, x));
RUNNEL_UNARY(Tanh, 12, Tanh(kTag, x));
RUNNEL_UNARY(Sigmoid, 14, Sigmoid(kTag, x));
RUNNEL_UNARY(Erf, 14, Erf(kTag, x));
RUNNEL_UNARY(Erfc, 24, Erfc(kTag, x));

// Each instruction is a function that jumps to the next, with the accumulator as its arguments. The calling
// convention thus keeps that in registers, which a compiler left with one large switch does not.
template <class... Accumulator>
class Machine {
 public:
  static constexpr int kVectors = sizeof...(Accumulator);
  static constexpr int64_t kBlock = kVectors * kLanes;
  static_assert(kLanes <= kMaxLanes && kBlock <= kMaxBlock);

  static void Run(std::span<const Instruction> code, const Operand* operands, uint32_t begin, uint32_t end) {
    Step steps[kMaxInstructions + 1];
    Decode(code, operands, steps);
    for (uint32_t position = begin; position < end; position += kBlock) {
      steps->handler(steps, position, Accumulator(Splat(0))...);
    }
  }

 private:
  struct Step;
  using Handler = void (*)(const Step* step, uint32_t position, Accumulator... x);
  struct Step {
    Handler handler;
    Operand a;
    const Operand* b;
  };

  // A jump costs more than most instructions do, so a store shares one with a load or the end that follows
  // it.
  static void Decode(std::span<const Instruction> code, const Operand* operands, Step* step) {
    for (auto next = code.begin(); next != code.end();) {
      const Instruction instruction = *next++;
      const Operand& a = operands[instruction.a];
      if (instruction.opcode == Opcode::kStore && next == code.end()) {
        *step++ = {StoreAndStop, a};
      } else if (instruction.opcode == Opcode::kStore && a.position_mask == 0 &&
                 next->opcode == Opcode::kLoad && !Repeats(operands[next->a])) {
        *step++ = {SetAsideAndLoad, operands[next++->a], &a};
      } else {
        *step++ = {HandlersOf(instruction)[Repeats(a)], a, &operands[instruction.b]};
      }
    }
    step->handler = Stop;
  }

  static HWY_INLINE bool Repeats(const Operand& operand) { return operand.vector_mask == 0; }
  static HWY_INLINE float* BlockOf(const Operand& operand, uint32_t position) {
    return operand.data + (position & operand.position_mask);
  }

  // A block touches memory in bursts, with long pauses that the processor's own prefetching does not use.
  static HWY_INLINE void PrefetchLater(const float* block) {
    constexpr uintptr_t kBytesAhead = 2048, kLine = 64;
    HWY_UNROLL(8)
    for (uintptr_t offset = 0; offset < kBlock * sizeof(float); offset += kLine) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be past the end of any object.
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(block) + kBytesAhead + offset));
    }
  }

  static void Stop(const Step* /*step*/, uint32_t /*position*/, Accumulator... /*x*/) {}

  static void StoreAndStop(const Step* step, uint32_t position, Accumulator... x) {
    float* to = BlockOf(step->a, position);
    PrefetchLater(to);
    ((Store(x, to), to += kLanes), ...);
  }

  static void SetAsideAndLoad(const Step* step, uint32_t position, Accumulator... x) {
    const float* from = BlockOf(step->a, position);
    float* to = step->b->data;
    PrefetchLater(from);
    ((Store(x, to), to += kLanes, x = Load(from), from += kLanes), ...);
    step[1].handler(step + 1, position, x...);
  }

  template <Opcode kOpcode, bool kRepeats, OpId kOp = OpId::kArg>
  static void Execute(const Step* step, uint32_t position, Accumulator... x) {
    float* const a = kRepeats ? step->a.data : BlockOf(step->a, position);
    if constexpr (kOpcode <= Opcode::kStore && !kRepeats) PrefetchLater(a);
    int64_t offset = -kLanes;
    ((x = Apply<kOpcode, kRepeats, kOp>(x, a, *step->b, position, offset += kLanes)), ...);
    step[1].handler(step + 1, position, x...);
  }

  // `offset` is the place of x in its block.
  template <Opcode kOpcode, bool kRepeats, OpId kOp>
  static HWY_INLINE Floats Apply(Floats x, float* a, const Operand& b, uint32_t position, int64_t offset) {
    if constexpr (!kRepeats) a += offset;
    if constexpr (kOpcode == Opcode::kLoad) {
      return Load(a);
    } else if constexpr (kOpcode == Opcode::kStore) {
      Store(x, a);
      return x;
    } else if constexpr (kOpcode == Opcode::kSelect) {
      return hn::IfThenElse(hn::Eq(x, Splat(0)), Load(BlockOf(b, position) + (offset & b.vector_mask)),
                            Load(a));
    } else if constexpr (kOpcode == Opcode::kSquare) {
      return hn::Mul(x, x);
    } else if constexpr (kOpcode == Opcode::kCube) {
      return hn::Mul(hn::Mul(x, x), x);
    } else if constexpr (VectorOp<kOp>::kArity == 1) {
      return VectorOp<kOp>::Apply(x, x);
    } else {
      return kOpcode == Opcode::kApply ? VectorOp<kOp>::Apply(x, Load(a)) : VectorOp<kOp>::Apply(Load(a), x);
    }
  }

  // By whether the operand `a` is one value.
  using Handlers = std::array<Handler, 2>;

  // An instruction that reads no operand needs only one.
  template <Opcode kOpcode, bool kReads, OpId kOp = OpId::kArg>
  static constexpr Handlers kHandlers = {Execute<kOpcode, !kReads, kOp>, Execute<kOpcode, true, kOp>};

  // For kApply and kApplySwapped.
  template <OpId kOp>
  static constexpr std::array<Handlers, 2> ApplyHandlers() {
    using Code = VectorOp<kOp>;
    if constexpr (Code::kCycles == 0) {
      return {};
    } else {
      return {kHandlers<Opcode::kApply, Code::kArity == 2, kOp>,
              kHandlers < Code::kCommutes ? Opcode::kApply : Opcode::kApplySwapped, Code::kArity == 2,
              kOp > };
    }
  }

  template <size_t... kAt>
  static constexpr auto AllApplyHandlers(std::index_sequence<kAt...> /*ops*/) {
    return std::array{ApplyHandlers<kAllOps[kAt]>()...};
  }

  static HWY_INLINE const Handlers& HandlersOf(Instruction instruction) {
    static constexpr auto kByOp = AllApplyHandlers(std::make_index_sequence<std::size(kAllOps)>());
    static constexpr Handlers kByOpcode[] = {
        kHandlers<Opcode::kLoad, true>, kHandlers<Opcode::kStore, true>, kHandlers<Opcode::kSelect, true>,
        kHandlers<Opcode::kSquare, false>, kHandlers<Opcode::kCube, false>};
    if (instruction.opcode < Opcode::kApply) return kByOpcode[static_cast<int>(instruction.opcode)];
    return kByOp[static_cast<int>(instruction.op)][instruction.opcode == Opcode::kApplySwapped];
  }
};

using Narrow = Machine<Floats, Floats>;
using Wide = std::conditional_t<kLanes == 1, Narrow,
                                Machine<Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats>>;

}  // namespace

template <size_t... kAt>
constexpr auto AllCycles(std::index_sequence<kAt...> /*ops*/) {
  return std::array{VectorOp<kAllOps[kAt]>::kCycles...};
}

int CyclesOf(OpId op) {
  static constexpr auto kCycles = AllCycles(std::make_index_sequence<std::size(kAllOps)>());
  return kCycles[static_cast<int>(op)];
}

void InterpretBlocks(std::span<const Instruction> code, const Operand* operands, int64_t count) {
  static_assert(kGranule % Narrow::kBlock == 0);
  const int64_t whole = RoundUpToGranule(count) / Wide::kBlock * Wide::kBlock;
  if (whole > 0) Wide::Run(code, operands, 0, whole);
  if (whole < count) Narrow::Run(code, operands, whole, count);
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu {

HWY_EXPORT(CyclesOf);
HWY_EXPORT(InterpretBlocks);

int CyclesToApply(OpId op) { return HWY_DYNAMIC_DISPATCH(CyclesOf)(op); }

void Interpret(std::span<const Instruction> code, const Operand* operands, int64_t count) {
  HWY_DYNAMIC_DISPATCH(InterpretBlocks)(code, operands, count);
}

}  // namespace runnel::cpu
#endif
