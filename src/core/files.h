// All of Runnel's file access, behind one policy. Errors name the file and the cause.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/input_file.h"
#include "core/output_file.h"
#include "runnel/export.h"
#include "runnel/files.h"

namespace runnel {

// Is told of all that any FileSystem of the process reads, from any thread.
class ReadObserver {
 public:
  // kProcessors is the machine's number of them, where a result depends on it. It has no name.
  enum class Kind : uint8_t { kFile, kFolder, kPattern, kProcessors };

  // Returns the one before. Null ends the observing, once calls under way have returned.
  static ReadObserver* Install(ReadObserver* observer);
  static void Notify(Kind kind, const std::string& name);

  virtual ~ReadObserver() = default;
  // What it reads itself meanwhile is not reported.
  virtual void OnRead(Kind kind, const std::string& name) = 0;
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

  // From now on, reading `path` gives these bytes or this error, whatever the disk holds. Not thread-safe.
  void Pin(const std::string& path, absl::StatusOr<std::shared_ptr<const std::string>> bytes);

  absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path) const;
  absl::StatusOr<std::unique_ptr<InputFile>> OpenDetached(const std::string& path) const;  // See InputFile.
  absl::StatusOr<std::string> Read(const std::string& path) const;
  bool Exists(const std::string& path) const;
  bool IsFolder(const std::string& path) const;
  // The names in a folder, and the paths that match a shell pattern, sorted.
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) const;
  absl::StatusOr<std::vector<std::string>> Match(const std::string& spelling) const;

  // All but the last make missing parent folders.
  absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path) const;
  absl::Status Write(const std::string& path, std::string_view bytes) const;
  // Adds to a log: all the bytes or none, and never among those of another writer.
  absl::Status Append(const std::string& path, std::string_view bytes) const;
  absl::Status Rename(const std::string& from, const std::string& to) const;
  // Gives a file a second name, in place of any file of that name. Where links fail, it is a copy.
  absl::Status Link(const std::string& from, const std::string& to) const;
  absl::Status Remove(const std::string& path) const;  // A file or an empty folder.

 private:
  using Pinned = absl::StatusOr<std::shared_ptr<const std::string>>;
  const Pinned* FindPinned(const std::string& path) const;

  FilePolicy policy_;
  std::map<std::string, Pinned> pinned_;
};

}  // namespace runnel
