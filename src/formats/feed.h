// The values that users give on the command line.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/export.h"
#include "runnel/model.h"

namespace runnel {

// An archive, a file of empty strings or a declared shape can ask for far more memory than its own size, so
// those that one reader makes share a budget.
class RUNNEL_API FeedReader {
 public:
  explicit FeedReader(int64_t max_memory = 0);  // As in SessionOptions.
  ~FeedReader();

  // Reads JSON in place, or "@file" in any format of docs/formats.md, as a tensor of the input's dtype.
  absl::StatusOr<Tensor> Read(std::string_view value, const TensorInfo& input) const;
  // Something to time a model on: floats in [0, 1), other numbers 0 or 1, short words, and unknown sizes
  // of 1.
  absl::StatusOr<Tensor> Random(const TensorInfo& input) const;

 private:
  Allocator::Owner allocator_;
};

}  // namespace runnel
