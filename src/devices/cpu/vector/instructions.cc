#include "devices/cpu/vector/instructions.h"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/instructions.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

// They come before the reductions in ops.def.
constexpr std::make_index_sequence<static_cast<size_t>(OpId::kReduce)> kElementwiseOps;

// Each instruction is a function that jumps to the next, with the accumulator as its arguments. The calling
// convention thus keeps that in registers, which a compiler left with one large switch does not.
template <class T, class... Accumulator>
class Machine {
 public:
  using Vector = VectorOf<T>;
  static constexpr int64_t kLanes = kLanesOf<T>;
  static constexpr int kVectors = sizeof...(Accumulator);
  static constexpr int64_t kBlock = kVectors * kLanes;
  static_assert(kBlock * sizeof(T) <= kBlockBytes);

  static void Run(std::span<const Instruction> code, const Operand* operands, uint32_t begin, uint32_t end) {
    Step steps[kMaxInstructions + 1];
    Decode(code, operands, steps);
    for (uint32_t position = begin; position < end; position += kBlock) {
      steps->handler(steps, position, Accumulator(Splat<T>(0))...);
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
  static HWY_INLINE T* BlockOf(const Operand& operand, uint32_t position) {
    return static_cast<T*>(operand.data) + (position & operand.position_mask);
  }

  // A block touches memory in bursts, with long pauses that the processor's own prefetching does not use.
  static HWY_INLINE void PrefetchLater(const T* block) {
    constexpr uintptr_t kBytesAhead = 2048, kLine = 64;
    HWY_UNROLL(8)
    for (uintptr_t offset = 0; offset < kBlock * sizeof(T); offset += kLine) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be past the end of any object.
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(block) + kBytesAhead + offset));
    }
  }

  static void Stop(const Step* /*step*/, uint32_t /*position*/, Accumulator... /*x*/) {}

  static void StoreAndStop(const Step* step, uint32_t position, Accumulator... x) {
    T* to = BlockOf(step->a, position);
    PrefetchLater(to);
    ((Store(x, to), to += kLanes), ...);
  }

  static void SetAsideAndLoad(const Step* step, uint32_t position, Accumulator... x) {
    const T* from = BlockOf(step->a, position);
    T* to = static_cast<T*>(step->b->data);
    PrefetchLater(from);
    ((Store(x, to), to += kLanes, x = Load(from), from += kLanes), ...);
    step[1].handler(step + 1, position, x...);
  }

  // `Code` is a VectorOp, for kApply and kApplySwapped.
  template <Opcode kOpcode, bool kRepeats, class Code = void, class Element = T>
  static void Execute(const Step* step, uint32_t position, Accumulator... x) {
    T* const a = kRepeats ? static_cast<T*>(step->a.data) : BlockOf(step->a, position);
    if constexpr (kOpcode <= Opcode::kStore && !kRepeats) PrefetchLater(a);
    int64_t offset = -kLanes;
    ((x = hn::BitCast(TagOf<T>(),
                      Apply<kOpcode, kRepeats, Code, Element>(x, a, *step->b, position, offset += kLanes))),
     ...);
    step[1].handler(step + 1, position, x...);
  }

  // `offset` is the place of x in its block.
  template <Opcode kOpcode, bool kRepeats, class Code, class Element>
  static HWY_INLINE auto Apply(Vector x, T* a, const Operand& b, uint32_t position, int64_t offset) {
    if constexpr (!kRepeats) a += offset;
    const TagOf<Element> d;
    if constexpr (kOpcode == Opcode::kLoad) {
      return Load(a);
    } else if constexpr (kOpcode == Opcode::kStore) {
      Store(x, a);
      return x;
    } else if constexpr (kOpcode == Opcode::kSelect) {
      return hn::IfThenElse(hn::Eq(x, Splat<T>(0)), Load(BlockOf(b, position) + (offset & b.vector_mask)),
                            Load(a));
    } else if constexpr (kOpcode == Opcode::kSquare) {
      return hn::Mul(x, x);
    } else if constexpr (kOpcode == Opcode::kCube) {
      return hn::Mul(hn::Mul(x, x), x);
    } else if constexpr (kOpcode < Opcode::kApply) {
      return Converted<kOpcode>(x);
    } else if constexpr (Code::kArity == 1) {
      return Code::Apply(hn::BitCast(d, x), hn::BitCast(d, x));
    } else if constexpr (kOpcode == Opcode::kApply) {
      return Code::Apply(hn::BitCast(d, x), hn::BitCast(d, Load(a)));
    } else {
      return Code::Apply(hn::BitCast(d, Load(a)), hn::BitCast(d, x));
    }
  }

  // By whether the operand `a` is one value.
  using Handlers = std::array<Handler, 2>;

  // An instruction that reads no operand needs only one.
  template <Opcode kOpcode, bool kReads, class... Code>
  static constexpr Handlers HandlersFor() {
    return {Execute<kOpcode, !kReads, Code...>, Execute<kOpcode, true, Code...>};
  }

  // For kApply and kApplySwapped.
  template <OpId kOp, bool kOnIntegers>
  static constexpr std::array<Handlers, 2> ApplyHandlers() {
    using Code = VectorOp<kOp, kOnIntegers>;
    using Element = std::conditional_t<kOnIntegers, hwy::MakeSigned<T>, T>;
    if constexpr (kHasVectorCode<T, kOp, kOnIntegers>) {
      constexpr Opcode kSwapped = Code::kCommutes ? Opcode::kApply : Opcode::kApplySwapped;
      return {HandlersFor<Opcode::kApply, Code::kArity == 2, Code, Element>(),
              HandlersFor<kSwapped, Code::kArity == 2, Code, Element>()};
    } else {
      return {};
    }
  }

  template <bool kOnIntegers, size_t... kAt>
  static constexpr auto HandlersByOp(std::index_sequence<kAt...> /*ops*/) {
    return std::array{ApplyHandlers<kAllOps[kAt], kOnIntegers>()...};
  }

  template <size_t... kAt>
  static constexpr auto HandlersByOpcode(std::index_sequence<kAt...> /*opcodes*/) {
    return std::array{
        HandlersFor<static_cast<Opcode>(kAt), (static_cast<Opcode>(kAt) <= Opcode::kSelect)>()...};
  }

  static HWY_INLINE const Handlers& HandlersOf(Instruction instruction) {
    static constexpr std::array kByOp = {HandlersByOp<false>(kElementwiseOps),
                                         HandlersByOp<true>(kElementwiseOps)};
    static constexpr auto kByOpcode =
        HandlersByOpcode(std::make_index_sequence<static_cast<int>(Opcode::kApply)>());
    if (instruction.opcode < Opcode::kApply) return kByOpcode[static_cast<int>(instruction.opcode)];
    return kByOp[instruction.on_integers][static_cast<int>(instruction.op)]
                [instruction.opcode == Opcode::kApplySwapped];
  }
};

using Doubles = VectorOf<double>;
using Narrow = Machine<float, Floats, Floats>;
using Wide =
    std::conditional_t<kLanes == 1, Narrow,
                       Machine<float, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats>>;
using OfEightBytes = std::conditional_t<kLanes == 1, Machine<double, Doubles, Doubles>,
                                        Machine<double, Doubles, Doubles, Doubles, Doubles>>;

template <class T, bool kOnIntegers, size_t... kAt>
int CyclesAmong(OpId op, std::index_sequence<kAt...> /*ops*/) {
  static constexpr std::array kCycles = {
      kHasVectorCode<T, kAllOps[kAt], kOnIntegers> ? VectorOp<kAllOps[kAt], kOnIntegers>::kCycles : 0 ...};
  return static_cast<size_t>(op) < kCycles.size() ? kCycles[static_cast<size_t>(op)] : 0;
}

}  // namespace

int CyclesOf(OpId op, DType lanes) {
  if (lanes == DType::kFloat32) return CyclesAmong<float, false>(op, kElementwiseOps);
  // The series of float64 are twice as long.
  if (lanes == DType::kFloat64) return 2 * CyclesAmong<double, false>(op, kElementwiseOps);
  return CyclesAmong<float, true>(op, kElementwiseOps);
}

void InterpretBlocks(int64_t lane_bytes, std::span<const Instruction> code, const Operand* operands,
                     int64_t count) {
  static_assert(kGranule % Narrow::kBlock == 0 && kGranule % OfEightBytes::kBlock == 0);
  if (lane_bytes == sizeof(double)) return OfEightBytes::Run(code, operands, 0, count);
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

int CyclesToApply(OpId op, DType lanes) { return HWY_DYNAMIC_DISPATCH(CyclesOf)(op, lanes); }

void Interpret(int64_t lane_bytes, std::span<const Instruction> code, const Operand* operands,
               int64_t count) {
  HWY_DYNAMIC_DISPATCH(InterpretBlocks)(lane_bytes, code, operands, count);
}

}  // namespace runnel::cpu
#endif
