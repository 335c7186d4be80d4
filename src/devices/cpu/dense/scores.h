// The vector loops that scale and mask a block of attention scores.
#pragma once

#include <cstdint>

namespace runnel::cpu::dense {

// The last two put the operand in place of a score, by a condition.
enum class Adjustment : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kReplaceIf, kReplaceUnless };

template <class T>
struct Broadcasted {
  const T* data = nullptr;
  int64_t row_stride = 0;
  bool repeats = true;  // One value serves a whole row.
};

void AdjustScores(Adjustment adjustment, Broadcasted<float> operand, Broadcasted<bool> condition,
                  int64_t rows, int64_t columns, float* scores);

}  // namespace runnel::cpu::dense
