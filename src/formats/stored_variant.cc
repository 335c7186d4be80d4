#include "formats/stored_variant.h"

#include "formats/byte_reader.h"
#include "formats/tensor_proto.h"
#include "runnel/proto/tensor.pb.h"

namespace runnel {
namespace {

absl::StatusOr<Handle> ReadVariant(const proto::VariantTensorDataProto& stored, Allocator* allocator) {
  if (stored.type_name().empty()) return nullptr;
  auto variant = std::make_shared<StoredVariant>();
  variant->type_name = stored.type_name();
  variant->metadata = stored.metadata();
  for (const proto::TensorProto& tensor : stored.tensors()) {
    if (tensor.dtype() == proto::DT_VARIANT)
      return Unimplemented("a variant within a variant cannot be read");
    ASSIGN_OR_RETURN(variant->tensors.emplace_back(), TensorFromProto(tensor, allocator));
  }
  return variant;
}

}  // namespace

absl::Status ReadVariants(const proto::TensorProto& stored, Allocator* allocator, Tensor& out) {
  const std::span<Handle> handles = out.mutable_values<Handle>();
  if (stored.tensor_content().empty()) {
    for (int i = 0; i < std::min<int64_t>(stored.variant_val_size(), out.size()); ++i) {
      ASSIGN_OR_RETURN(handles[i], ReadVariant(stored.variant_val(i), allocator));
    }
    return absl::OkStatus();
  }
  // The length of each message, and then the messages.
  ByteReader lengths(stored.tensor_content()), messages = lengths;
  for (size_t i = 0; i < handles.size(); ++i) messages.Varint();
  proto::VariantTensorDataProto message;
  for (Handle& handle : handles) {
    const std::string_view bytes = messages.Bytes(lengths.Varint());
    if (!messages.ok() || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return Invalid("the stored bytes do not fill a tensor of variant", out.shape());
    }
    ASSIGN_OR_RETURN(handle, ReadVariant(message, allocator));
  }
  return absl::OkStatus();
}

absl::Status WriteVariants(const Tensor& tensor, proto::TensorProto& out) {
  for (const Handle& handle : tensor.values<Handle>()) {
    proto::VariantTensorDataProto& message = *out.add_variant_val();
    if (handle == nullptr) continue;
    const auto* variant = dynamic_cast<const StoredVariant*>(handle.get());
    if (variant == nullptr) return Unimplemented(handle->kind(), " cannot be stored");
    message.set_type_name(variant->type_name);
    message.set_metadata(variant->metadata);
    for (const Tensor& part : variant->tensors) RETURN_IF_ERROR(TensorToProto(part, *message.add_tensors()));
  }
  return absl::OkStatus();
}

}  // namespace runnel
