// What a dense kernel does to its sums before it stores them. Each part rounds as its node does, in the
// graph's order, so a small term is neither absorbed by a larger one nor by the sum's own terms.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "devices/cpu/dense/activation.h"

namespace runnel::cpu::dense {

// Arithmetic with a constant for each column.
struct ColumnStep {
  enum class Kind : uint8_t { kAdd, kMultiply, kDivide };

  float Apply(float x, int64_t column) const {
    const float value = values[column];
    return kind == Kind::kAdd ? x + value : kind == Kind::kMultiply ? x * value : x / value;
  }

  Kind kind;
  std::vector<float> values;
};

// The steps for a part of the output.
struct ColumnSteps {
  std::span<const ColumnStep> list;
  int64_t first_column = 0;

  ColumnSteps At(int64_t column) const { return {list, first_column + column}; }
};

// out = nonlinearity(steps(sum) + bias + residual).
struct Epilogue {
  ColumnSteps steps;
  const float* bias = nullptr;      // One for each column.
  const float* residual = nullptr;  // Laid out as the output. It may be the output, up to kBlockDepth terms.
  Nonlinearity nonlinearity;

  // The same for a part of the output that starts at that column, `offset` elements in.
  Epilogue At(int64_t column, int64_t offset) const {
    return {steps.At(column), bias ? bias + column : nullptr, residual ? residual + offset : nullptr,
            nonlinearity};
  }
};

}  // namespace runnel::cpu::dense
