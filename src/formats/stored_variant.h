// Variants as files hold them. The ops that know a type turn it into an object of their own, and back.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/allocator.h"
#include "core/object.h"

namespace runnel {
namespace proto {
class TensorProto;
}

struct StoredVariant final : Object {
  static constexpr std::string_view kKind = "a variant from a file";
  std::string_view kind() const override { return kKind; }

  std::string type_name;
  std::string metadata;
  std::vector<Tensor> tensors;
};

// The elements of a variant tensor, each a StoredVariant or null, to and from a TensorProto.
absl::Status ReadVariants(const proto::TensorProto& stored, Allocator* allocator, Tensor& out);
absl::Status WriteVariants(const Tensor& tensor, proto::TensorProto& out);

}  // namespace runnel
