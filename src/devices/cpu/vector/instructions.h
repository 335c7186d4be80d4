// A machine with one accumulator, which is several vector registers wide. It runs a whole program on one
// block of elements before the next, so a chain of ops touches memory only for its operands.
#pragma once

#include <cstdint>
#include <span>

#include "runnel/extend/ops.h"

namespace runnel::cpu {

// The machine may read and write past a count, up to the next multiple of this.
inline constexpr int64_t kGranule = 32;
// The most floats in a vector, and in the accumulator.
inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kMaxBlock = 128;
inline constexpr int kMaxInstructions = 192;

constexpr int64_t RoundUpToGranule(int64_t count) { return (count + kGranule - 1) / kGranule * kGranule; }

// x is the accumulator, and a and b are operands. Truth is 1 and falsehood 0.
enum class Opcode : uint8_t {
  kLoad,          // x = a
  kStore,         // a = x
  kSelect,        // x = x ? a : b
  kSquare,        // x = x * x
  kCube,          // x = x * x * x
  kApply,         // x = op(x), or op(x, a)
  kApplySwapped,  // x = op(a, x)
};

struct Instruction {
  Opcode opcode;
  uint8_t a = 0;
  uint8_t b = 0;
  OpId op = OpId::kArg;
};

// The rough cycles that one vector takes, or 0 for an op that kApply lacks.
int CyclesToApply(OpId op);

// The masks are applied to a block's position and to a vector's place in its block.
struct Operand {
  // An element for each position.
  static Operand Array(const float* data) { return {const_cast<float*>(data), ~0U, ~0U}; }
  // kMaxBlock floats, which every block uses anew.
  static Operand Temporary(float* data) { return {data, 0, ~0U}; }
  // kMaxLanes copies of one value.
  static Operand Splat(const float* data) { return {const_cast<float*>(data), 0, 0}; }

  float* data;
  uint32_t position_mask;
  uint32_t vector_mask;
};

// `count` is below 2^31.
void Interpret(std::span<const Instruction> code, const Operand* operands, int64_t count);

}  // namespace runnel::cpu
