#include "runnel/tensor_io.h"

#include <map>

#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "formats/npy.h"
#include "formats/npy_rows.h"

namespace runnel {
namespace {

absl::Status AddDraft(std::string_view name, absl::StatusOr<std::unique_ptr<OutputFile>> draft,
                      std::vector<std::unique_ptr<OutputFile>>& drafts) {
  if (!draft.ok()) return Within(name, draft.status());
  drafts.push_back(*std::move(draft));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> NpyPaths(const std::string& folder,
                                                  const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> paths;
  std::map<std::string, std::string_view> owners;
  for (const TensorInfo& tensor : tensors) {
    const std::string file =
        absl::StrReplaceAll(Printable(tensor.name), {{":", "_"}, {"/", "_"}, {"\\", "_"}, {"\t", "_"}}) +
        ".npy";
    if (const auto [owner, is_new] = owners.emplace(file, tensor.name); !is_new)
      return Invalid("outputs ", owner->second, " and ", tensor.name, " would both be written to ", file);
    paths.push_back(folder.empty() ? file : Cat(folder, "/", file));
  }
  return paths;
}

absl::Status WriteNpyFiles(std::span<const std::string> paths, const NamedTensors& tensors) {
  if (paths.size() != tensors.size())
    return Invalid("there are ", paths.size(), " paths for ", tensors.size(), " tensors");
  std::vector<std::unique_ptr<OutputFile>> drafts;
  for (const auto& [name, tensor] : tensors)
    RETURN_IF_ERROR(AddDraft(name, DraftNpy(paths[drafts.size()], tensor), drafts));
  return OutputFile::CommitTogether(drafts);
}

NpyWriter::NpyWriter(std::span<const std::string> paths, std::vector<TensorInfo> outputs)
    : outputs_(std::move(outputs)) {
  outputs_.resize(paths.size());
  for (const std::string& path : paths) files_.push_back(std::make_unique<NpyRows>(path));
}

NpyWriter::~NpyWriter() = default;

absl::Status NpyWriter::Append(std::span<const Tensor> batch) {
  if (batch.size() != files_.size())
    return Invalid("there are ", batch.size(), " tensors for ", files_.size(), " files");
  for (size_t i = 0; i < files_.size(); ++i)
    RETURN_IF_ERROR(Within(outputs_[i].name, files_[i]->Append(batch[i])));
  return absl::OkStatus();
}

absl::Status NpyWriter::Commit() {
  std::vector<std::unique_ptr<OutputFile>> drafts;
  for (const TensorInfo& output : outputs_)
    RETURN_IF_ERROR(AddDraft(output.name, files_[drafts.size()]->Finish(output.dtype, output.shape), drafts));
  return OutputFile::CommitTogether(drafts);
}

}  // namespace runnel
