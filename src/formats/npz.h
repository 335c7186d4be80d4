#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {

inline constexpr std::string_view kZipMagic = "PK\x03\x04";

// The array `name` of what numpy.savez or savez_compressed wrote; or its only array, if `or_only`.
absl::StatusOr<Tensor> TensorFromNpz(std::string_view bytes, std::string_view name, bool or_only,
                                     Allocator& allocator);

}  // namespace runnel
