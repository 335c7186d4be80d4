// A machine with one accumulator, which is several vector registers wide. It runs a whole program on one
// block of elements before the next, so a chain of ops touches memory only for its operands.
#pragma once

#include <cstdint>
#include <span>

#include "runnel/extend/ops.h"

namespace runnel::cpu {

// The machine may read and write past a count, up to the next multiple of this.
inline constexpr int64_t kGranule = 32;
// The most bytes in a vector, and in the accumulator.
inline constexpr int64_t kVectorBytes = 64;
inline constexpr int64_t kBlockBytes = 8 * kVectorBytes;
inline constexpr int kMaxInstructions = 240;

constexpr int64_t RoundUpToGranule(int64_t count) { return (count + kGranule - 1) / kGranule * kGranule; }

// A machine's lanes are all 4 or all 8 bytes wide. Each holds a float or a signed integer of that width.
// x is the accumulator, and a and b are operands. Truth is the float 1, and falsehood 0.
enum class Opcode : uint8_t {
  kLoad,    // x = a
  kStore,   // a = x
  kSelect,  // x = x ? a : b
  kSquare,  // x = x * x
  kCube,    // x = x * x * x
  kFloatToInteger,
  kIntegerToFloat,
  kFloatToBool,
  kIntegerToBool,
  // These leave the nearest, or for integers the congruent, number that the narrow type has. Only in 4 bytes.
  kToFloat16,
  kToBFloat16,
  kToInt8,
  kToUInt8,
  kToInt16,
  kToUInt16,
  kApply,         // x = op(x), or op(x, a)
  kApplySwapped,  // x = op(a, x)
};

struct Instruction {
  Opcode opcode;
  uint8_t a = 0;
  uint8_t b = 0;
  bool on_integers = false;  // Whether `op` takes its operands for integers.
  OpId op = OpId::kArg;
};

// The rough cycles that one vector of float32, float64, int32 or int64 takes, or 0 for an op that kApply
// lacks.
int CyclesToApply(OpId op, DType lanes);

// The masks are applied to a block's position and to a vector's place in its block.
struct Operand {
  // An element for each position.
  static Operand Array(const void* data) { return {const_cast<void*>(data), ~0U, ~0U}; }
  // kBlockBytes, which every block uses anew.
  static Operand Temporary(void* data) { return {data, 0, ~0U}; }
  // kVectorBytes of one value.
  static Operand Splat(const void* data) { return {const_cast<void*>(data), 0, 0}; }

  void* data;
  uint32_t position_mask;
  uint32_t vector_mask;
};

// `count` is below 2^31.
void Interpret(int64_t lane_bytes, std::span<const Instruction> code, const Operand* operands, int64_t count);

}  // namespace runnel::cpu
