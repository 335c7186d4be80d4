// The variants that elements hold, to and from the form that files hold them in.
#include <algorithm>

#include "formats/stored_variant.h"
#include "ops/array/packed_tensors.h"
#include "ops/data/stages.h"
#include "ops/lists/optional.h"

namespace runnel::data {
namespace {

// TensorFlow's names for them.
constexpr std::string_view kTensor = "tensorflow::Tensor";
constexpr std::string_view kRagged = "RaggedTensorVariant";
constexpr std::string_view kOptional = "tensorflow::data::Optional";

absl::StatusOr<Handle> Revive(Context& context, const StoredVariant& stored) {
  std::vector<Tensor> parts = stored.tensors;
  if (stored.type_name == kOptional) {
    return stored.metadata == "\1" ? std::make_shared<Optional>(std::move(parts))
                                   : std::make_shared<Optional>();
  }
  if (stored.type_name == kTensor && parts.size() == 1) return std::make_shared<PackedTensor>(parts[0]);
  if (stored.type_name != kRagged || parts.empty()) {
    return Unimplemented("a stored variant of type ", stored.type_name, " cannot be read");
  }
  parts.pop_back();
  for (Tensor& splits : parts) {
    RETURN_IF_ERROR(WithRank(splits.shape(), 1, "a ragged tensor's splits").status());
    ASSIGN_OR_RETURN(splits, AsInt64(context, splits));
  }
  return std::make_shared<PackedRagged>(std::move(parts), stored.tensors.back());
}

// What has no stored form stays as it is.
Handle Store(const Handle& object) {
  auto stored = std::make_shared<StoredVariant>();
  if (const auto* packed = dynamic_cast<const PackedTensor*>(object.get())) {
    stored->type_name = kTensor;
    stored->tensors = {packed->tensor};
  } else if (const auto* ragged = dynamic_cast<const PackedRagged*>(object.get())) {
    stored->type_name = kRagged;
    stored->tensors = ragged->splits;
    stored->tensors.push_back(ragged->values);
  } else if (const auto* optional = dynamic_cast<const Optional*>(object.get())) {
    stored->type_name = kOptional;
    stored->metadata = std::string(1, optional->value ? '\1' : '\0');
    stored->tensors = optional->value.value_or(std::vector<Tensor>());
  } else {
    return object;
  }
  return stored;
}

bool IsStored(const Handle& object) { return object != nullptr && object->kind() == StoredVariant::kKind; }

}  // namespace

absl::Status ReviveVariants(Context& context, Tensor& tensor) {
  if (tensor.dtype() != DType::kVariant) return absl::OkStatus();
  if (std::none_of(tensor.values<Handle>().begin(), tensor.values<Handle>().end(), IsStored))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(tensor, MakeExclusive(context, std::move(tensor)));
  for (Handle& object : tensor.mutable_values<Handle>()) {
    if (!IsStored(object)) continue;
    ASSIGN_OR_RETURN(object, Revive(context, static_cast<const StoredVariant&>(*object)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> StoreVariants(const Tensor& tensor) {
  if (tensor.dtype() != DType::kVariant) return tensor;
  ASSIGN_OR_RETURN(Tensor stored, Tensor::Zeros(DType::kVariant, tensor.shape()));
  std::transform(tensor.values<Handle>().begin(), tensor.values<Handle>().end(),
                 stored.mutable_data<Handle>(), Store);
  return stored;
}

}  // namespace runnel::data
