// The vector loops that scale and mask a block of attention scores.
#pragma once

#include <cstdint>

#include "runnel/extend/ops.h"

namespace runnel::cpu::dense {

using Adjustment = op::Attention::Step::Kind;

template <class T>
struct Broadcasted {
  const T* data = nullptr;
  int64_t row_stride = 0;
  bool repeats = true;  // One value serves a whole row.
};

void AdjustScores(Adjustment adjustment, Broadcasted<float> operand, Broadcasted<bool> condition,
                  int64_t rows, int64_t columns, float* scores);

}  // namespace runnel::cpu::dense
