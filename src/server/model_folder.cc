#include "server/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "runnel/extend/status.h"
#include "runnel/files.h"

namespace runnel::server {

namespace fs = std::filesystem;

absl::StatusOr<VersionFolders> ListVersions(const std::string& base_path) {
  RUNNEL_ASSIGN_OR_RETURN(const std::string base, LocalPath(base_path));
  VersionFolders versions;
  bool is_model = false;
  std::error_code error;
  for (fs::directory_iterator entry(base, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    is_model |= name == "saved_model.pb" || name == "saved_model.pbtxt";
    if (int64_t number = 0; absl::SimpleAtoi(name, &number) && number >= 0 && entry->is_directory(error)) {
      // Of "01" and "1", the same one in every listing.
      versions[number] = std::max(versions[number], entry->path().string());
    }
  }
  if (error) return NotFound("cannot list ", base, ": ", error.message());
  if (versions.empty() && is_model) versions[1] = base;
  if (versions.empty()) return NotFound(base, " holds neither numbered folders nor a saved_model.pb");
  return versions;
}

size_t StampOf(const std::string& folder) {
  size_t stamp = std::hash<std::string>()(folder);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); entry != fs::recursive_directory_iterator();
       entry.increment(error)) {
    // Only these are a model's, and a plain SavedModel may lie among logs that keep changing.
    const std::string name = entry->path().filename();
    if (entry.depth() == 0 && !name.starts_with("saved_model.") && !name.starts_with("assets") &&
        name != "variables") {
      entry.disable_recursion_pending();
      continue;
    }
    // A sum, since the order of a listing means nothing.
    stamp += std::hash<std::string>()(Cat(entry->path().native(), ' ', entry->file_size(error), ' ',
                                          entry->last_write_time(error).time_since_epoch().count()));
  }
  return stamp;
}

absl::StatusOr<std::string> RealPath(const std::string& path) {
  RUNNEL_ASSIGN_OR_RETURN(const std::string local, LocalPath(path));
  if (local.empty() || local.find('\0') != std::string::npos) return Invalid("\"", path, "\" is not a path");
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(local, error), error);
  if (error) return Invalid(path, ": ", error.message());
  return real.string();
}

bool IsWithin(const std::string& real_path, const std::string& real_folder) {
  return (fs::path(real_path) / "").native().starts_with((fs::path(real_folder) / "").native());
}

}  // namespace runnel::server
