#include "devices/cpu/dense/dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/dots.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// Multiplies each row by `vector`, several at a time, so that no sum waits for the one before.
void DotRows(const Matrix& matrix, const float* vector, float* dots) {
  constexpr int kRows = 4;
  const int64_t depth = matrix.columns;
  for (int64_t first = 0; first < matrix.rows; first += kRows) {
    const float* rows[kRows];
    Vector sums[kRows];
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      rows[r] = matrix.data + std::min(first + r, matrix.rows - 1) * matrix.row_stride;
      sums[r] = hn::Zero(kFloats);
    }
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Vector factor = LoadUpTo(vector + k, depth - k);
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) sums[r] = hn::MulAdd(LoadUpTo(rows[r] + k, depth - k), factor, sums[r]);
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) dots[first + r] = hn::GetLane(hn::SumOfLanes(kFloats, sums[r]));
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(DotRows);

bool SuitsDots(const Matrix& a, const Matrix& b) {
  // With more, packing the other operand for the tiles repays its cost.
  constexpr int64_t kMostVectors = 2;
  return std::min(a.rows, b.columns) <= kMostVectors && a.columns >= kLeastDotDepth && a.column_stride == 1 &&
         b.row_stride == 1;
}

void MultiplyByDots(const Matrix& a, const Matrix& b, float* out, int64_t out_stride,
                    const Epilogue& epilogue) {
  constexpr int64_t kBlock = 16;  // A multiple of the rows that DotRows writes at once.
  const bool a_is_long = a.rows > b.columns;
  const Matrix many = a_is_long ? a : b.Transposed(), few = a_is_long ? b.Transposed() : a;
  const Bounds bounds = epilogue.nonlinearity.bounds;
  for (int64_t first = 0; first < many.rows; first += kBlock) {
    const Matrix block = many.Rows(first, std::min(kBlock, many.rows - first));
    for (int64_t index = 0; index < few.rows; ++index) {
      float dots[kBlock];
      HWY_DYNAMIC_DISPATCH(DotRows)(block, few.Rows(index, 1).data, dots);
      for (int64_t i = 0; i < block.rows; ++i) {
        const int64_t column = a_is_long ? index : first + i;
        const int64_t offset = (a_is_long ? first + i : index) * out_stride + column;
        for (const ColumnStep& step : epilogue.steps.list)
          dots[i] = step.Apply(dots[i], epilogue.steps.first_column + column);
        if (epilogue.bias != nullptr) dots[i] += epilogue.bias[column];
        if (epilogue.residual != nullptr) dots[i] += epilogue.residual[offset];
        out[offset] = std::clamp(dots[i], bounds.low, bounds.high);
      }
    }
  }
  if (const std::optional<op::Activation>& activation = epilogue.nonlinearity.activation) {
    ActivateToRows(*activation, out, a.rows, out_stride, b.columns);
  }
}

}  // namespace runnel::cpu::dense
#endif
