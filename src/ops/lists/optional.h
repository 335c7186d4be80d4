#pragma once

#include <optional>
#include <vector>

#include "core/object.h"

namespace runnel {

// What tf.experimental.Optional holds: some tensors, or none.
class Optional : public Object {
 public:
  static constexpr std::string_view kKind = "an optional";

  Optional() = default;
  explicit Optional(std::optional<std::vector<Tensor>> tensors) : value(std::move(tensors)) {}

  std::string_view kind() const override { return kKind; }
  absl::StatusOr<Handle> ZerosLike(Context& context) const override;
  absl::StatusOr<Handle> Plus(Context& context, const Object& other) const override;

  std::optional<std::vector<Tensor>> value;
};

}  // namespace runnel
