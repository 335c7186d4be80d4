// The files of `run --out`.
#pragma once

#include <string>
#include <vector>

#include "runnel/model.h"

namespace runnel::cli {

// "NAME.npy" for each output, with ':' and '/' in NAME as '_'. It is an error for two to share a file.
absl::StatusOr<std::vector<std::string>> OutputFileNames(const std::vector<TensorInfo>& outputs);

}  // namespace runnel::cli
