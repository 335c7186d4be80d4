// Files that are being read.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace runnel {

// Safe to read from several threads.
class InputFile {
 public:
  static constexpr int64_t kUnknownSize = INT64_MAX - 1;

  // These open `place`, and name it `path` in errors. The second keeps no descriptor, so any number may be
  // open. It opens the file again for each read, which fails once the file has been changed or replaced.
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path, const std::string& place);
  static absl::StatusOr<std::unique_ptr<InputFile>> OpenDetached(const std::string& path,
                                                                 const std::string& place);
  // A pipe, or the standard input for "-". Each read must start where the one before ended.
  static absl::StatusOr<std::unique_ptr<InputFile>> OpenPipe(const std::string& path);
  // Bytes that `owner` keeps alive.
  static std::unique_ptr<InputFile> InMemory(std::string path, std::string_view bytes,
                                             std::shared_ptr<const void> owner);
  virtual ~InputFile() = default;

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }  // When it was opened.
  // Fills `buffer`, or less of it at the end of the file, and returns how much.
  virtual absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const = 0;
  // FAILED_PRECONDITION if reads may no longer give the bytes that it had when it was opened.
  virtual absl::Status CheckUnchanged() const = 0;

  absl::StatusOr<std::string> ReadAll() const;

 protected:
  InputFile(std::string path, int64_t size) : path_(std::move(path)), size_(size) {}

 private:
  const std::string path_;
  const int64_t size_;
};

}  // namespace runnel
