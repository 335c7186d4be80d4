// Files that are being written.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/export.h"

namespace runnel {

// A draft that appears under its name, whole, at Commit. Until then any earlier file stays as it was. The
// draft has no name where the file system allows that, so not even a killed process leaves it behind.
class OutputFile {
 public:
  // For `place`, which errors name `path`. A device or a pipe is written in place.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path,
                                                            const std::string& place);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Append(std::string_view bytes);
  // These three revise what has been appended.
  absl::Status ReadAt(int64_t offset, std::span<char> buffer);
  absl::Status WriteAt(int64_t offset, std::string_view bytes);
  absl::Status Resize(int64_t size);

  // Puts the draft on the disk, and gives up its descriptor. Committing does so too.
  absl::Status Close();
  absl::Status Commit();
  // For files of one folder: all replace their earlier ones, or none does. The folder never shows a new one
  // beside an old one, or beside one of another writer that does the same.
  static absl::Status CommitTogether(std::span<const std::unique_ptr<OutputFile>> files);

 private:
  OutputFile(std::string path, std::string place) : path_(std::move(path)), place_(std::move(place)) {}
  absl::Status Seek(int64_t offset, int whence);

  const std::string path_;
  const std::string place_;
  std::string draft_;  // Empty while there is no such name.
  std::FILE* stream_ = nullptr;
  bool is_in_place_ = false;
};

}  // namespace runnel
