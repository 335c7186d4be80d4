// Dtypes, shapes and tensors to and from their protobuf forms.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {
namespace proto {
class TensorProto;
class TensorShapeProto;
}  // namespace proto

// From a DataType number. A reference type gives the type referred to, and a quantized one its integer type.
absl::StatusOr<DType> DTypeFromProto(int number);

absl::StatusOr<Shape> ShapeFromProto(const proto::TensorShapeProto& shape);
void ShapeToProto(const Shape& shape, proto::TensorShapeProto& out);

// Too few values repeat the last, and none means zeros. If `owner` keeps the proto alive, the tensor may
// borrow its bytes. `allocator` may be null.
absl::StatusOr<Tensor> TensorFromProto(const proto::TensorProto& tensor, Allocator* allocator,
                                       const std::shared_ptr<const void>& owner = nullptr);
absl::Status TensorToProto(const Tensor& tensor, proto::TensorProto& out);

}  // namespace runnel
