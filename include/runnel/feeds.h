// Tensors from what people type and save: JSON, tables, NumPy files and raw bytes.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/model.h"

namespace runnel {

class Allocator;

struct Feed {
  std::string_view value;
  TensorInfo input;
};

// The tensors that one reader makes share a budget with the text that it is parsing.
class RUNNEL_API FeedReader {
 public:
  explicit FeedReader(int64_t max_memory = 0);  // As in SessionOptions.
  ~FeedReader();

  // Reads JSON in place, or "@file" in any format of docs/formats.md, as a tensor of the input's dtype.
  absl::StatusOr<Tensor> Read(std::string_view value, const TensorInfo& input) const;
  // The same for several inputs, whose errors name them. A file is read and parsed once for all that use it.
  absl::StatusOr<std::vector<Tensor>> ReadAll(std::span<const Feed> feeds) const;
  // Something to time a model on: floats in [0, 1), other numbers 0 or 1, short words, and unknown sizes
  // of 1.
  absl::StatusOr<Tensor> Random(const TensorInfo& input) const;

 private:
  std::shared_ptr<Allocator> allocator_;
};

}  // namespace runnel
