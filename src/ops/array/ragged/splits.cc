#include "ops/array/ragged/splits.h"

#include <algorithm>
#include <limits>

#include "core/elements.h"
#include "core/status.h"

namespace runnel {

absl::StatusOr<std::vector<Tensor>> CheckedSplits(Context& context, std::span<const Tensor> splits,
                                                  const Shape& values) {
  if (!splits.empty()) RETURN_IF_ERROR(RequireRankAtLeast(values, 1, "a ragged tensor's values"));
  std::vector<Tensor> checked(splits.size());
  for (size_t level = splits.size(); level-- > 0;) {
    if (splits[level].rank() != 1 || splits[level].size() == 0) {
      return Invalid("row splits must be a vector that is not empty, but their shape is ",
                     splits[level].shape());
    }
    ASSIGN_OR_RETURN(checked[level], AsInt64(context, splits[level]));
    const std::span<const int64_t> bounds = checked[level].values<int64_t>();
    const int64_t below = level + 1 < splits.size() ? splits[level + 1].size() - 1 : values[0];
    if (bounds.front() != 0 || bounds.back() != below || !std::is_sorted(bounds.begin(), bounds.end())) {
      return Invalid("row splits must rise from 0 to ", below, ", but they are ",
                     Summarize(splits[level], 10));
    }
  }
  return checked;
}

int64_t WidestRow(const Tensor& splits) {
  const auto* bounds = splits.data<int64_t>();
  int64_t widest = 0;
  for (int64_t row = 1; row < splits.size(); ++row) widest = std::max(widest, bounds[row] - bounds[row - 1]);
  return widest;
}

absl::StatusOr<Tensor> NarrowSplits(Context& context, Tensor splits, DType dtype) {
  if (dtype == DType::kInt64) return splits;
  const std::span<const int64_t> bounds = splits.values<int64_t>();
  if (dtype != DType::kInt32 || bounds.back() > std::numeric_limits<int32_t>::max()) {
    return Invalid("row splits up to ", bounds.back(), " cannot have dtype ", dtype);
  }
  ASSIGN_OR_RETURN(Tensor narrow, context.Allocate(dtype, splits.shape()));
  std::copy(bounds.begin(), bounds.end(), narrow.mutable_data<int32_t>());
  return narrow;
}

}  // namespace runnel
