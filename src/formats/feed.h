// The values that users give on the command line.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/model.h"

namespace runnel {

// Reads JSON in place, or "@file" in any format of docs/formats.md, as a tensor of the input's dtype.
RUNNEL_API absl::StatusOr<Tensor> ReadFeed(std::string_view value, const TensorInfo& input);

// Something to time a model on: floats in [0, 1), other numbers 0 or 1, short words, and unknown sizes of 1.
RUNNEL_API absl::StatusOr<Tensor> RandomFeed(const TensorInfo& input);

}  // namespace runnel
