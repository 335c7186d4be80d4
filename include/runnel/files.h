// Files as Runnel reads and writes them, and a log of what a job has read. A path may start with file://.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"

namespace runnel {

// Where a path leads on this machine: itself, or what follows "file://HOST". Other schemes are UNIMPLEMENTED.
RUNNEL_API absl::StatusOr<std::string> LocalPath(const std::string& path);

namespace files {

RUNNEL_API absl::StatusOr<std::string> Read(const std::string& path);
// The file appears whole or not at all, with any folders that it needs.
RUNNEL_API absl::Status Write(const std::string& path, std::string_view bytes);
// Of a file or a folder.
RUNNEL_API absl::Status Rename(const std::string& from, const std::string& to);

RUNNEL_API uint32_t Checksum(std::string_view bytes);  // CRC-32C.

}  // namespace files

// Lets a later run tell whether it would read the same.
// While one lives, it notes all that the process reads. A newer one takes over until it is destroyed.
class RUNNEL_API ReadLog {
 public:
  // Both are ASCII.
  struct Entry {
    std::string source;   // Such as "file data/a.txt" or "pattern data/*".
    std::string version;  // Changes when the source does. Empty for one that cannot be read.

    // Whether the version is that of the content alone, and so the same for a copy on another machine.
    bool is_portable() const;
  };

  // A larger file than `most_summed_bytes` is known by its size and time instead of by a checksum.
  explicit ReadLog(int64_t most_summed_bytes = INT64_MAX);
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;
  ~ReadLog();

  std::vector<Entry> entries() const;  // In the order of their first reads.
  // The version that an entry's source has now.
  static std::string CurrentVersion(const Entry& entry);

 private:
  class Observer;

  std::unique_ptr<Observer> observer_;
};

}  // namespace runnel
