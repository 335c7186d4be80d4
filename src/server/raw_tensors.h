// Tensors as little-endian bytes, in which each string follows its length in four bytes.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"

namespace runnel::server {

absl::StatusOr<Tensor> FromRawBytes(DType dtype, const Shape& shape, std::string_view bytes);
absl::Status AppendRawBytes(const Tensor& tensor, std::string& bytes);

}  // namespace runnel::server
