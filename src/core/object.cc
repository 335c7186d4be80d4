#include "core/object.h"

#include "core/dtypes.h"
#include "core/storage.h"

namespace runnel {
namespace {

Tensor HandleTensor(DType dtype, Handle object) {
  Tensor tensor = TensorStorage::Small(dtype, {});
  *tensor.mutable_data<Handle>() = std::move(object);
  return tensor;
}

}  // namespace

absl::StatusOr<Handle> Object::ZerosLike(Context& /*context*/) const {
  return Invalid(kind(), " has no zero");
}

absl::StatusOr<Handle> Object::Plus(Context& /*context*/, const Object& other) const {
  return Invalid("cannot add ", kind(), " and ", other.kind());
}

Tensor ResourceTensor(Handle object) { return HandleTensor(DType::kResource, std::move(object)); }
Tensor VariantTensor(Handle object) { return HandleTensor(DType::kVariant, std::move(object)); }

absl::StatusOr<const Handle*> HandleOf(const Tensor& tensor, std::string_view expected) {
  if (!kHandles.contains(tensor.dtype()) || tensor.size() != 1) {
    return Invalid("expected ", expected, ", but got a tensor of ", tensor.dtype(), tensor.shape());
  }
  const auto* handle = tensor.data<Handle>();
  if (*handle == nullptr) return Invalid("expected ", expected, ", but the handle is empty");
  return handle;
}

}  // namespace runnel
