#include "devices/cpu/vector/instructions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/instructions.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

// The vectors of one operand in one block.
class Block {
 public:
  HWY_INLINE Block(const Operand& operand, uint32_t position)
      : data_(operand.data + (position & operand.position_mask)), step_(kLanes & operand.vector_mask) {}
  HWY_INLINE Floats operator[](int64_t index) const { return Load(data_ + index * step_); }
  HWY_INLINE bool repeats() const { return step_ == 0; }
  HWY_INLINE float* data() const { return data_; }
  // A block touches memory in bursts, with long pauses that the processor's own prefetching does not use.
  HWY_INLINE void PrefetchLater(int64_t index) const {
    constexpr uintptr_t kBytesAhead = 2048;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be past the end of any object.
    __builtin_prefetch(
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data_ + index * kLanes) + kBytesAhead));
  }

 private:
  float* data_;
  int64_t step_;
};

HWY_INLINE Floats SubFrom(Floats x, Floats y) { return hn::Sub(y, x); }
HWY_INLINE Floats DivInto(Floats x, Floats y) { return hn::Div(y, x); }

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

// Unrolling keeps the accumulator in registers.
#define RUNNEL_EACH(...)                                           \
  _Pragma("GCC unroll 8") for (int64_t k = 0; k < kVectors; ++k) { \
    [[maybe_unused]] const Floats x = accumulator[k];              \
    accumulator[k] = (__VA_ARGS__);                                \
  }

#define RUNNEL_CASE(opcode, ...) \
  case Opcode::opcode:           \
    RUNNEL_EACH(__VA_ARGS__)     \
    break

// One branch on the kind of operand leaves each vector a register or a fixed offset to read.
#define RUNNEL_BINARY(opcode, function)                      \
  case Opcode::opcode:                                       \
    if (const Block a = block(instruction.a); a.repeats()) { \
      const Floats y = a[0];                                 \
      RUNNEL_EACH(function(x, y))                            \
    } else {                                                 \
      RUNNEL_EACH(function(x, Load(a.data() + k * kLanes)))  \
    }                                                        \
    break

template <int64_t kVectors>
void RunBlocks(std::span<const Instruction> code, const Operand* operands, uint32_t begin, uint32_t end) {
  static_assert(kLanes <= kMaxLanes && kVectors * kLanes <= kMaxBlock);
  Floats accumulator[kVectors];
#pragma GCC unroll 8
  for (Floats& x : accumulator) x = Splat(0);
  for (uint32_t position = begin; position < end; position += kVectors * kLanes) {
    const auto block = [&](uint8_t operand) HWY_ATTR { return Block(operands[operand], position); };
    for (const Instruction& instruction : code) {
      switch (instruction.opcode) {
        case Opcode::kLoad:
          if (const Block a = block(instruction.a); a.repeats()) {
            RUNNEL_EACH(a[0])
          } else {
            RUNNEL_EACH(a.PrefetchLater(k), Load(a.data() + k * kLanes))
          }
          break;
        case Opcode::kStore: {
          const Block a = block(instruction.a);
          RUNNEL_EACH(a.PrefetchLater(k), Store(x, a.data() + k * kLanes), x)
          break;
        }
          RUNNEL_BINARY(kAdd, hn::Add);
          RUNNEL_BINARY(kSub, hn::Sub);
          RUNNEL_BINARY(kMul, hn::Mul);
          RUNNEL_BINARY(kDiv, hn::Div);
          RUNNEL_BINARY(kMaximum, Maximum);
          RUNNEL_BINARY(kMinimum, Minimum);
          RUNNEL_BINARY(kSubFrom, SubFrom);
          RUNNEL_BINARY(kDivInto, DivInto);
          RUNNEL_CASE(kEqual, Truth(hn::Eq(x, block(instruction.a)[k])));
          RUNNEL_CASE(kNotEqual, Falsehood(hn::Eq(x, block(instruction.a)[k])));
          RUNNEL_CASE(kLess, Truth(hn::Lt(x, block(instruction.a)[k])));
          RUNNEL_CASE(kLessEqual, Truth(hn::Le(x, block(instruction.a)[k])));
          RUNNEL_CASE(kAnd, hn::And(x, block(instruction.a)[k]));
          RUNNEL_CASE(kOr, hn::Or(x, block(instruction.a)[k]));
          RUNNEL_CASE(kXor, hn::Xor(x, block(instruction.a)[k]));
          RUNNEL_CASE(kGreater, Truth(hn::Lt(block(instruction.a)[k], x)));
          RUNNEL_CASE(kGreaterEqual, Truth(hn::Le(block(instruction.a)[k], x)));
          RUNNEL_CASE(kSelect,
                      hn::IfThenElse(hn::Eq(x, Splat(0)), block(instruction.b)[k], block(instruction.a)[k]));
          RUNNEL_CASE(kNeg, hn::Neg(x));
          RUNNEL_CASE(kAbs, hn::AndNot(Splat(-0.0F), x));
          RUNNEL_CASE(kSign, Sign(x));
          RUNNEL_CASE(kSquare, hn::Mul(x, x));
          RUNNEL_CASE(kCube, hn::Mul(hn::Mul(x, x), x));
          RUNNEL_CASE(kNot, hn::Xor(x, Splat(1)));
          RUNNEL_CASE(kIsNan, Truth(hn::IsNaN(x)));
          RUNNEL_CASE(kIsFinite, Truth(hn::IsFinite(x)));
          RUNNEL_CASE(kFloor, hn::CopySign(hn::Floor(x), x));
          RUNNEL_CASE(kCeil, hn::CopySign(hn::Ceil(x), x));
          RUNNEL_CASE(kRound, RoundToEven(x));
          RUNNEL_CASE(kSqrt, SquareRoot(kTag, x));
          RUNNEL_CASE(kRsqrt, hn::Div(Splat(1), SquareRoot(kTag, x)));
          RUNNEL_CASE(kExp, Exp(kTag, x));
          RUNNEL_CASE(kExpm1, Expm1(kTag, x));
          RUNNEL_CASE(kLog, Log(kTag, x));
          RUNNEL_CASE(kLog1p, Log1p(kTag, x));
          RUNNEL_CASE(kTanh, Tanh(kTag, x));
          RUNNEL_CASE(kSigmoid, Sigmoid(kTag, x));
          RUNNEL_CASE(kErf, Erf(kTag, x));
          RUNNEL_CASE(kErfc, Erfc(kTag, x));
      }
    }
  }
}

#undef RUNNEL_BINARY
#undef RUNNEL_CASE
#undef RUNNEL_EACH

}  // namespace

void InterpretBlocks(std::span<const Instruction> code, const Operand* operands, int64_t count) {
  constexpr int64_t kNarrow = 2;
  constexpr int64_t kWide = kLanes == 1 ? kNarrow : 8;
  static_assert(kGranule % (kNarrow * kLanes) == 0);
  const int64_t whole = RoundUpToGranule(count) / (kWide * kLanes) * (kWide * kLanes);
  if (whole > 0) RunBlocks<kWide>(code, operands, 0, whole);
  if (whole < count) RunBlocks<kNarrow>(code, operands, whole, count);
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
