// All of Runnel's file access, behind one policy. Errors name the file and the cause.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"

namespace runnel {

// Safe to read from several threads.
class InputFile {
 public:
  virtual ~InputFile() = default;
  virtual const std::string& path() const = 0;
  virtual int64_t size() const = 0;
  // Fills `buffer`, or less of it at the end of the file, and returns how much.
  virtual absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const = 0;
};

// Appears under its name, whole, at Commit. Destroyed before that, it leaves any earlier file as it was.
class OutputFile {
 public:
  virtual ~OutputFile() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::Status Commit() = 0;
};

struct FilePolicy {
  bool confine_reads = false;
  bool confine_writes = false;
  std::vector<std::string> readable;  // Files and folders. What is writable is readable too.
  std::vector<std::string> writable;
};

// Thread-safe. A place that the policy does not allow is PERMISSION_DENIED, through ".." and links alike.
// The default policy allows everything, and is for files that the user named.
class RUNNEL_API FileSystem {
 public:
  explicit FileSystem(FilePolicy policy = {});

  absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path) const;
  absl::StatusOr<std::string> Read(const std::string& path) const;
  bool Exists(const std::string& path) const;
  bool IsFolder(const std::string& path) const;
  // The names in a folder, and the paths that match a shell pattern, sorted.
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) const;
  absl::StatusOr<std::vector<std::string>> Match(const std::string& pattern) const;

  // These four make missing parent folders.
  absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path) const;
  absl::Status Write(const std::string& path, std::string_view bytes) const;
  // Adds to a log: all the bytes or none, and never among those of another writer.
  absl::Status Append(const std::string& path, std::string_view bytes) const;
  absl::Status Rename(const std::string& from, const std::string& to) const;
  // Gives a file a second name, in place of any file of that name.
  absl::Status Link(const std::string& from, const std::string& to) const;
  absl::Status Remove(const std::string& path) const;  // A file or an empty folder.

 private:
  FilePolicy policy_;
};

}  // namespace runnel
