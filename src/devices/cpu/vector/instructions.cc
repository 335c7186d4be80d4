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

template <Opcode kOpcode>
HWY_INLINE Floats Binary([[maybe_unused]] Floats x, Floats a) {
  using enum Opcode;
  if constexpr (kOpcode == kLoad) return a;
  if constexpr (kOpcode == kAdd) return hn::Add(x, a);
  if constexpr (kOpcode == kSub) return hn::Sub(x, a);
  if constexpr (kOpcode == kMul) return hn::Mul(x, a);
  if constexpr (kOpcode == kDiv) return hn::Div(x, a);
  if constexpr (kOpcode == kMaximum) return Maximum(x, a);
  if constexpr (kOpcode == kMinimum) return Minimum(x, a);
  if constexpr (kOpcode == kEqual) return Truth(hn::Eq(x, a));
  if constexpr (kOpcode == kNotEqual) return Falsehood(hn::Eq(x, a));
  if constexpr (kOpcode == kLess) return Truth(hn::Lt(x, a));
  if constexpr (kOpcode == kLessEqual) return Truth(hn::Le(x, a));
  if constexpr (kOpcode == kAnd) return hn::And(x, a);
  if constexpr (kOpcode == kOr) return hn::Or(x, a);
  if constexpr (kOpcode == kXor) return hn::Xor(x, a);
  if constexpr (kOpcode == kSubFrom) return hn::Sub(a, x);
  if constexpr (kOpcode == kDivInto) return hn::Div(a, x);
  if constexpr (kOpcode == kGreater) return Truth(hn::Lt(a, x));
  if constexpr (kOpcode == kGreaterEqual) return Truth(hn::Le(a, x));
}

template <Opcode kOpcode>
HWY_INLINE Floats Unary(Floats x) {
  using enum Opcode;
  if constexpr (kOpcode == kNeg) return hn::Neg(x);
  if constexpr (kOpcode == kAbs) return hn::AndNot(Splat(-0.0F), x);
  if constexpr (kOpcode == kSign) return Sign(x);
  if constexpr (kOpcode == kSquare) return hn::Mul(x, x);
  if constexpr (kOpcode == kCube) return hn::Mul(hn::Mul(x, x), x);
  if constexpr (kOpcode == kNot) return hn::Xor(x, Splat(1));
  if constexpr (kOpcode == kIsNan) return Truth(hn::IsNaN(x));
  if constexpr (kOpcode == kIsFinite) return Truth(hn::IsFinite(x));
  if constexpr (kOpcode == kFloor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (kOpcode == kCeil) return hn::CopySign(hn::Ceil(x), x);
  if constexpr (kOpcode == kRound) return RoundToEven(x);
  if constexpr (kOpcode == kSqrt) return SquareRoot(kTag, x);
  if constexpr (kOpcode == kRsqrt) return hn::Div(Splat(1), SquareRoot(kTag, x));
  if constexpr (kOpcode == kExp) return Exp(kTag, x);
  if constexpr (kOpcode == kExpm1) return Expm1(kTag, x);
  if constexpr (kOpcode == kLog) return Log(kTag, x);
  if constexpr (kOpcode == kLog1p) return Log1p(kTag, x);
  if constexpr (kOpcode == kTanh) return Tanh(kTag, x);
  if constexpr (kOpcode == kSigmoid) return Sigmoid(kTag, x);
  if constexpr (kOpcode == kErf) return Erf(kTag, x);
  if constexpr (kOpcode == kErfc) return Erfc(kTag, x);
}

constexpr size_t kOpcodes = static_cast<size_t>(Opcode::kErfc) + 1;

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
    static constexpr auto kHandlers = Handlers(std::make_index_sequence<kOpcodes>());
    for (auto next = code.begin(); next != code.end();) {
      const Instruction instruction = *next++;
      const Operand& a = operands[instruction.a];
      if (instruction.opcode == Opcode::kStore && next == code.end()) {
        *step++ = {StoreAndStop, a};
      } else if (instruction.opcode == Opcode::kStore && a.position_mask == 0 &&
                 next->opcode == Opcode::kLoad && !Repeats(operands[next->a])) {
        *step++ = {SetAsideAndLoad, operands[next++->a], &a};
      } else {
        *step++ = {kHandlers[static_cast<int>(instruction.opcode)][Repeats(a)], a, &operands[instruction.b]};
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

  template <Opcode kOpcode, bool kRepeats>
  static void Execute(const Step* step, uint32_t position, Accumulator... x) {
    float* const a = kRepeats ? step->a.data : BlockOf(step->a, position);
    if constexpr (kOpcode <= Opcode::kStore && !kRepeats) PrefetchLater(a);
    int64_t offset = -kLanes;
    ((x = Apply<kOpcode, kRepeats>(x, a, *step->b, position, offset += kLanes)), ...);
    step[1].handler(step + 1, position, x...);
  }

  // `offset` is the place of x in its block.
  template <Opcode kOpcode, bool kRepeats>
  static HWY_INLINE Floats Apply(Floats x, float* a, const Operand& b, uint32_t position, int64_t offset) {
    if constexpr (!kRepeats && kOpcode <= Opcode::kSelect) a += offset;
    if constexpr (kOpcode == Opcode::kStore) {
      Store(x, a);
      return x;
    } else if constexpr (kOpcode == Opcode::kSelect) {
      return hn::IfThenElse(hn::Eq(x, Splat(0)), Load(BlockOf(b, position) + (offset & b.vector_mask)),
                            Load(a));
    } else if constexpr (kOpcode < Opcode::kSelect) {
      return Binary<kOpcode>(x, Load(a));
    } else {
      return Unary<kOpcode>(x);
    }
  }

  // By opcode, and by whether the first operand is one value.
  template <size_t... kCodes>
  static constexpr std::array<std::array<Handler, 2>, kOpcodes> Handlers(
      std::index_sequence<kCodes...> /*all*/) {
    return {
        {{Execute<Opcode{kCodes}, false>, Execute<Opcode{kCodes}, Opcode{kCodes} <= Opcode::kSelect>}...}};
  }
};

using Narrow = Machine<Floats, Floats>;
using Wide = std::conditional_t<kLanes == 1, Narrow,
                                Machine<Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats>>;

}  // namespace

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

HWY_EXPORT(InterpretBlocks);

void Interpret(std::span<const Instruction> code, const Operand* operands, int64_t count) {
  HWY_DYNAMIC_DISPATCH(InterpretBlocks)(code, operands, count);
}

}  // namespace runnel::cpu
#endif
