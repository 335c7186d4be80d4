#include "frontends/tensorflow/saved_model/side_files.h"

#include <filesystem>

#include "core/environment.h"
#include "core/status.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

// Whether an op may read it, for each file.
std::map<std::string, bool> FindSideFiles(const ModelFile& file, const Namespace& names) {
  std::map<std::string, bool> found;
  std::error_code error;
  for (const std::string_view name : {"assets", "assets.extra", "keras_metadata.pb"}) {
    const fs::path top = fs::path(file.folder) / name;
    if (fs::is_regular_file(top, error)) found[top] = false;
    for (fs::recursive_directory_iterator entry(top, error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code ignored; entry->is_regular_file(ignored)) found[entry->path()] = name == "assets";
    }
  }
  for (const auto& [tensor, path] : names.assets) {
    const fs::path asset = fs::path(*path.data<std::string>()).lexically_normal();
    if (!fs::is_directory(asset, error)) found[asset] = true;
  }
  return found;
}

}  // namespace

absl::StatusOr<SideFiles> SideFiles::Read(const ModelFile& file, const Namespace& names, bool on_demand,
                                          Context& context) {
  SideFiles side;
  if (file.format != ModelFormat::kSavedModel || file.folder.empty()) return side;
  side.folder_ = file.folder;
  FileSystem& files = context.environment().files_to_pin();
  for (const auto& [path, is_asset] : FindSideFiles(file, names)) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    absl::StatusOr<std::unique_ptr<InputFile>> opened = files.OpenDetached(path);
    if (!opened.ok()) {
      files.Pin(path, opened.status());
    } else if (is_asset || !on_demand) {
      RETURN_IF_ERROR(Within(path, side.memory_.Add(context.environment().allocator(), (*opened)->size())));
      ASSIGN_OR_RETURN(std::string bytes, (*opened)->ReadAll());
      files.Pin(path, std::make_shared<const std::string>(std::move(bytes)));
      opened = files.Open(path);
    }
    side.files_.emplace(path, std::move(opened));
  }
  return side;
}

absl::Status SideFiles::StatusOf(const std::string& path) const {
  const auto found = files_.find(fs::path(path).lexically_normal());
  return found == files_.end() ? absl::OkStatus() : found->second.status();
}

absl::Status SideFiles::WriteTo(const std::string& folder) const {
  for (const auto& [path, file] : files_) {
    const fs::path name = fs::path(path).lexically_relative(folder_);
    if (name.empty() || *name.begin() == ".." || absl::IsNotFound(file.status())) continue;
    RETURN_IF_ERROR(file.status());
    ASSIGN_OR_RETURN(const std::string bytes, (*file)->ReadAll());
    RETURN_IF_ERROR(FileSystem().Write(folder / name, bytes));
  }
  return absl::OkStatus();
}

}  // namespace runnel
