#include "core/row_index.h"

#include <utility>

namespace runnel {

absl::Status RowIndex::Reserve(const Context& context, int64_t rows) {
  if (rows > INT32_MAX) return Exhausted(rows, " keys are too many for one table");
  // A third stays empty, which keeps linear probing short.
  const int64_t count = rows + rows / 2 + 1;
  if (storage_.has_value() && count <= storage_.size()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Tensor larger, context.Zeros(DType::kUInt64, {count}));
  const Tensor old = std::exchange(storage_, std::move(larger));
  for (int64_t i = 0; size_ > 0 && i < old.size(); ++i) {
    const Slot slot = old.data<Slot>()[i];
    if (slot.row() != kAbsent) slots()[Search(slot.hash, [](int64_t) { return false; })] = slot;
  }
  return absl::OkStatus();
}

void RowIndex::Erase(size_t hash, int64_t row) {
  int64_t gap = Search(hash, [row](int64_t other) { return other == row; });
  const auto distance = [&](int64_t from, int64_t to) {
    return (to - from + storage_.size()) % storage_.size();
  };
  // A later slot moves back into the gap, unless that would put it before its home.
  for (int64_t next = After(gap); slots()[next].row() != kAbsent; next = After(next)) {
    if (distance(HomeOf(slots()[next].hash), next) < distance(gap, next)) continue;
    slots()[gap] = slots()[next];
    gap = next;
  }
  slots()[gap] = {};
  --size_;
}

}  // namespace runnel
