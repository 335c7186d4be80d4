// A .npy file that is written a batch at a time.
#pragma once

#include <memory>
#include <string>

#include "core/files.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

// Joins tensors along their first axis, and stacks scalars, holding none of them in memory. The file appears
// whole at Commit, or not at all.
class RUNNEL_API NpyRows {
 public:
  explicit NpyRows(std::string path) : path_(std::move(path)) {}

  // All must have one dtype, and the same sizes but for the first.
  absl::Status Append(const Tensor& rows);
  // With nothing appended, it writes no rows of `dtype` and `shape`, whose unknown sizes are 0.
  absl::Status Commit(DType dtype, const Shape& shape);

 private:
  absl::Status CopySpool(const std::string& spool, OutputFile& file) const;

  std::string path_;
  // The header needs the number of rows and the longest string, so the elements wait in a file.
  std::unique_ptr<OutputFile> spool_;
  DType dtype_ = DType::kInvalid;
  Shape shape_;
  size_t text_width_ = 1;
};

}  // namespace runnel
