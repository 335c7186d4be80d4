// The left operand of a product, where a Concat joins its columns or a Gather picks its rows. The product
// copies a few rows at a time, and the operand never exists as a whole.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "devices/cpu/dense/fusion.h"

namespace runnel::cpu::dense {

// The rows of one run. It points into the kernel's inputs.
class BoundRows {
 public:
  const Shape& shape() const { return shape_; }
  int64_t count() const { return count_; }
  // Writes those rows one after another.
  void Copy(int64_t first, int64_t count, std::byte* to) const;
  absl::StatusOr<Tensor> Assemble(const Context& context) const;

 private:
  friend class RowParts;
  struct Part {
    const Tensor* table;
    Tensor indices;  // Of int64. Without them, the rows are the table's own.
  };

  int64_t RowBytes() const;

  absl::InlinedVector<Part, 2> parts_;
  Shape shape_;
  int64_t count_ = 0;
};

class RowParts {
 public:
  // Takes the nodes that only assemble `operand`, and adds what they read as inputs.
  static RowParts Match(Fusion& fusion, Edge operand);
  static bool IsJoined(const Fusion& fusion, Edge operand);

  // The operand, if it is just one of the inputs.
  const Tensor* Whole(std::span<const Tensor> inputs) const {
    return parts_.size() == 1 && parts_[0].indices < 0 ? &inputs[parts_[0].table] : nullptr;
  }
  // Nothing for parts that are empty or do not fit, or an index out of range.
  absl::StatusOr<std::optional<BoundRows>> Bind(Context& context, std::span<const Tensor> inputs) const;

 private:
  struct Part {
    int table;
    int indices = -1;
  };

  std::vector<Part> parts_;
};

}  // namespace runnel::cpu::dense
