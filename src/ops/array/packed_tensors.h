// The variants in which sparse and ragged tensors travel through datasets and tensor lists.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "core/object.h"

namespace runnel {

// One of the indices, values and shape of a sparse tensor.
class PackedTensor final : public Object {
 public:
  static constexpr std::string_view kKind = "a part of a sparse tensor";
  explicit PackedTensor(Tensor packed) : tensor(std::move(packed)) {}
  std::string_view kind() const override { return kKind; }

  const Tensor tensor;
};

class PackedRagged final : public Object {
 public:
  static constexpr std::string_view kKind = "a ragged tensor";
  PackedRagged(std::vector<Tensor> row_splits, Tensor flat_values)
      : splits(std::move(row_splits)), values(std::move(flat_values)) {}
  std::string_view kind() const override { return kKind; }
  absl::StatusOr<Handle> ZerosLike(Context& context) const override;
  absl::StatusOr<Handle> Plus(Context& context, const Object& other) const override;

  const std::vector<Tensor> splits;  // int64, outermost first. Readers check them.
  const Tensor values;
};

// These join the items of a variant tensor along its axes, with the dtype and rank that the first one has.
// The values, and then the splits from the outermost on; the indices, the values and the shape.
absl::StatusOr<std::vector<Tensor>> UnpackRagged(Context& context, const Tensor& packed);
absl::StatusOr<std::vector<Tensor>> UnpackSparse(Context& context, const Tensor& packed);

}  // namespace runnel
