// Writing tensors for people and for other programs. docs/formats.md has the forms.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runnel/model.h"
#include "runnel/tensor.h"

namespace runnel {

class NpyRows;

// Appends {"dtype": ..., "shape": [...], "values": [...]}. Fails for resources and variants.
RUNNEL_API absl::Status AppendJson(const Tensor& tensor, std::string& json);
// Appends one element. A float has the fewest digits that read back as the same value.
RUNNEL_API void AppendJsonElement(const Tensor& tensor, int64_t index, std::string& json);

// Makes text safe to show in a terminal. Control characters, and those that change the direction of text,
// become \uXXXX, which JSON reads too, and bytes that are not UTF-8 become \xXX. Tabs stay, and so do line
// feeds if `keeps_lines`.
RUNNEL_API std::string Printable(std::string_view text, bool keeps_lines = false);

// "FOLDER/NAME.npy" for each, with ':' and '/' in NAME as '_'. It is an error for two to share a file.
RUNNEL_API absl::StatusOr<std::vector<std::string>> NpyPaths(const std::string& folder,
                                                             const std::vector<TensorInfo>& tensors);

// Writes each tensor to its path, which all lie in one folder. They appear together or not at all. An error
// names the tensor.
RUNNEL_API absl::Status WriteNpyFiles(std::span<const std::string> paths, const NamedTensors& tensors);

// The same a batch at a time, with none held in memory. Each output's batches are joined along their first
// axis, and its scalars are stacked. Nothing appears before Commit.
class RUNNEL_API NpyWriter {
 public:
  // With no batch, a file has no rows of its output's dtype and shape.
  NpyWriter(std::span<const std::string> paths, std::vector<TensorInfo> outputs);
  ~NpyWriter();

  // One tensor for each output. It must agree with the earlier ones in its dtype, and in all sizes but the
  // first.
  absl::Status Append(std::span<const Tensor> batch);
  absl::Status Commit();

 private:
  std::vector<TensorInfo> outputs_;
  std::vector<std::unique_ptr<NpyRows>> files_;
};

}  // namespace runnel
