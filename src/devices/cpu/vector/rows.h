// Vector loops over rows of floats, each on the calling thread.
#pragma once

#include <cstdint>
#include <span>

#include "core/dtypes.h"

namespace runnel::cpu {

// In these two, `columns` is positive and y may be x. A row's result does not depend on the other rows.
struct RowSoftmax {
  int64_t rows;
  int64_t columns;
  DType dtype = DType::kFloat32;  // Or float64.
  bool is_logarithm = false;
};
void SoftmaxRows(const RowSoftmax& how, const void* x, void* y);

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
  const void* x;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  int64_t divisor;
  DType dtype = DType::kFloat32;  // Or float64.
};
void ReduceEachRow(const Reduction& reduction, void* y);
void ReduceEachColumn(const Reduction& reduction, void* y);

// Rows of a table, by their numbers.
struct PickedRows {
  const std::byte* table;
  int64_t row_bytes;  // A multiple of 4.
  std::span<const int64_t> rows;
};
// Copies them to places that are `stride` bytes apart.
void CopyRows(const PickedRows& picked, int64_t stride, std::byte* to);
// Row g of y is `initial` plus, in their order, the picked rows from ends[g - 1] up to ends[g]. ends[-1] is
// read.
void SumGroups(const PickedRows& picked, DType dtype, std::span<const int64_t> ends, double initial, void* y);

}  // namespace runnel::cpu
