// What diagonals.cc shares with the lowerings that build its ops.
#pragma once

#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/rules.h"

namespace runnel {

// Diagonals `lowest` to `highest`, where 0 is the main one and those above it are positive. They are packed
// highest first, in rows as long as the longest; one diagonal alone has no such axis.
struct Band {
  int64_t lowest = 0;
  int64_t highest = 0;
  bool upper_at_end = false;  // Whether a shorter diagonal ends its row, rather than begins it.
  bool lower_at_end = false;

  static Band Read(const AttrReader& node) {
    return {node.Int("lowest"), node.Int("highest"), node.Bool("upper_at_end"), node.Bool("lower_at_end")};
  }
  Attrs ToAttrs() const {
    return {{"lowest", lowest},
            {"highest", highest},
            {"upper_at_end", upper_at_end},
            {"lower_at_end", lower_at_end}};
  }
  int64_t count() const { return highest - lowest + 1; }

  absl::StatusOr<Shape> PackedShape(const Shape& matrices) const {
    RETURN_IF_ERROR(RequireRankAtLeast(matrices, 2, "the input"));
    if (!matrices.has_rank()) return matrices;
    const int64_t rows = DimOrUnknown(matrices, -2);
    const int64_t columns = matrices.back();
    for (const int64_t k : {lowest, highest}) {
      if ((k < 0 && Known(rows) && -k >= rows) || (k > 0 && Known(columns) && k >= columns)) {
        return Invalid("shape ", matrices, " has no diagonal ", k);
      }
    }
    Shape shape = SubShape(matrices, 0, matrices.rank() - 2);
    if (count() > 1) shape.push_back(count());
    shape.push_back(Known(rows) && Known(columns) ? std::min(rows + std::min<int64_t>(highest, 0),
                                                             columns - std::max<int64_t>(lowest, 0))
                                                  : Shape::kUnknown);
    return shape;
  }

  // Calls `copy` with each diagonal's sizes, and its places among the matrices and in the packed tensor.
  void ForEach(const Shape& matrices, const Shape& packed,
               FunctionRef<void(const Dims&, const Strided&, const Strided&)> copy) const {
    if (packed.num_elements() == 0) return;
    const int64_t rows = DimOrUnknown(matrices, -2);
    const int64_t columns = matrices.back();
    const int64_t longest = packed.back();
    for (int64_t k = highest; k >= lowest; --k) {
      const int64_t row = std::max<int64_t>(-k, 0);
      const int64_t column = std::max<int64_t>(k, 0);
      const int64_t length = std::min(rows - row, columns - column);
      const bool at_end = k > 0 ? upper_at_end : lower_at_end;
      copy({SizeOfAxes(matrices, 0, matrices.rank() - 2), length},
           {row * columns + column, {rows * columns, columns + 1}},
           {(highest - k) * longest + (at_end ? longest - length : 0), {count() * longest, 1}});
    }
  }
};

Value Diagonals(Value x, Value padding, const Band& band);

Value SetDiagonals(Value x, Value packed, const Band& band);

}  // namespace runnel
