// Tensors as TensorFlow's messages.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/tensor.h"
#include "server/settings.h"

namespace runnel::server {

// A short message can describe a large tensor, since its last value fills the rest. The tensor's bytes are
// therefore taken from `budget`.
absl::StatusOr<Tensor> FromProto(const pb::TensorProto& proto, int64_t& budget);

absl::Status ToProto(const Tensor& tensor, bool as_content, pb::TensorProto& proto);

}  // namespace runnel::server
