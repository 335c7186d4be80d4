// Vector loops over rows of float32, each on the calling thread.
#pragma once

#include <cstdint>

#include "core/dtypes.h"

namespace runnel::cpu {

inline constexpr DTypeSet kWidenable = DType::kBool | DType::kUInt8 | DType::kInt8 | DType::kInt16 |
                                       DType::kInt32 | DType::kInt64 | DType::kFloat32;

// Converts elements of a kWidenable dtype, from `offset` on.
void Widen(DType dtype, const void* from, int64_t offset, int64_t count, float* to);
// Copies fewer than kGranule floats, and zeros after them to make up that many.
void PadToGranule(const float* from, int64_t count, float* to);
// The floats are 0 or 1.
void NarrowToBool(const float* from, int64_t count, bool* to);

// Writes `rows` runs of `length` floats. Run r starts at from[r * row_step]; it copies from there on, or
// repeats that one value. May write kMaxLanes floats past the end.
void ExpandRows(const float* from, int64_t row_step, bool repeat, int64_t rows, int64_t length, float* to);

// In these three, `columns` is positive and y may be x.
void SoftmaxRows(const float* x, int64_t rows, int64_t columns, float* y);
void LogSoftmaxRows(const float* x, int64_t rows, int64_t columns, float* y);

struct RowNormalization {
  bool centered;  // Whether the mean is taken away first.
  float epsilon;
  const float* scale;  // These two have an element for each column.
  const float* offset;
};
void NormalizeRows(const RowNormalization& how, const float* x, int64_t rows, int64_t columns, float* y);

enum class Combiner : uint8_t { kSum, kMax, kMin };

// A part of a matrix that is not empty, and what to divide each result by.
struct Reduction {
  Combiner combiner;
  const float* x;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  float divisor;
};
void ReduceEachRow(const Reduction& reduction, float* y);
void ReduceEachColumn(const Reduction& reduction, float* y);

}  // namespace runnel::cpu
