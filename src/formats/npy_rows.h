// A .npy file that is written a batch at a time.
#pragma once

#include <memory>
#include <string>

#include "core/files.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

// Joins tensors along their first axis, and stacks scalars, holding none of them in memory. They go straight
// into the file's draft, whose header is written last.
class NpyRows {
 public:
  explicit NpyRows(std::string path) : path_(std::move(path)) {}

  // All must have one dtype, and the same sizes but for the first.
  absl::Status Append(const Tensor& rows);
  // The closed draft, for the caller to commit. With nothing appended, it has no rows of `dtype` and `shape`,
  // whose unknown sizes are 0.
  absl::StatusOr<std::unique_ptr<OutputFile>> Finish(DType dtype, const Shape& shape);

 private:
  // Pads the strings so far to another width, in place.
  absl::Status Repad(int64_t width);

  std::string path_;
  std::unique_ptr<OutputFile> file_;
  DType dtype_ = DType::kInvalid;
  Shape shape_;
  int64_t header_size_ = 0;
  int64_t longest_text_ = 1;
  int64_t text_width_ = 1;  // In the draft.
};

}  // namespace runnel
