// Reading tensors from JSON, in the forms that docs/formats.md gives.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {

// A scalar or nested lists, read as `dtype`; or {"dtype", "shape", "values"}, which has a dtype of its own.
// It takes no memory but the tensor's.
absl::StatusOr<Tensor> TensorFromJson(std::string_view text, DType dtype, Allocator* allocator = nullptr);

}  // namespace runnel
