// A model's versions on disk.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace runnel::server {

// Their folders by their numbers, the newest first. A SavedModel's own folder is its version 1.
using VersionFolders = std::map<int64_t, std::string, std::greater<>>;
absl::StatusOr<VersionFolders> ListVersions(const std::string& base_path);

// Changes when any file below the folder does.
size_t StampOf(const std::string& folder);

// The absolute path, with no links in the part of it that exists.
absl::StatusOr<std::string> RealPath(const std::string& path);
bool IsWithin(const std::string& real_path, const std::string& real_folder);

}  // namespace runnel::server
