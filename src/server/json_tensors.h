// Tensors from a request's JSON.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"
#include "server/json_reader.h"

namespace runnel::server {

// Whether it is {"b64": TEXT}, which stands for bytes.
bool IsBase64(const Json& value);
// From a string or from {"b64": TEXT}.
absl::Status ReadBytes(const Json& value, std::string& bytes);

// The nesting gives the shape.
absl::StatusOr<Tensor> TensorFromJson(const Json& value, DType dtype);
// The same for values of one shape, along a new first axis. There must be at least one.
absl::StatusOr<Tensor> StackFromJson(std::span<const Json* const> rows, DType dtype);

}  // namespace runnel::server
