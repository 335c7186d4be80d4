// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Any version, byte order and memory order. Text becomes UTF-8 strings. Pickled objects are refused.
absl::StatusOr<Tensor> TensorFromNpy(std::string_view bytes);

// Strings are written as fixed-width bytes, and bfloat16, which NumPy lacks, as float32.
RUNNEL_API absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace runnel
