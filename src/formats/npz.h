// What numpy.savez and savez_compressed write.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "core/input_file.h"
#include "runnel/tensor.h"

namespace runnel {

inline constexpr std::string_view kZipMagic = "PK\x03\x04";

// The names of the arrays, in the archive's order.
absl::StatusOr<std::vector<std::string>> ListNpz(const InputFile& archive);
// One of them as a .npy file, whose reads must follow each other. The archive must outlive it.
absl::StatusOr<std::unique_ptr<InputFile>> OpenNpzArray(const InputFile& archive, size_t position);

// The array `name`; or the only array, if `or_only`.
absl::StatusOr<Tensor> TensorFromNpz(std::string_view bytes, std::string_view name, bool or_only,
                                     Allocator& allocator);

}  // namespace runnel
