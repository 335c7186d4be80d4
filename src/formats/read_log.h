// What a job has read, so that a later run can tell whether it would read the same.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "core/files.h"
#include "runnel/export.h"

namespace runnel {

// While one lives, it notes all that the process reads. A newer one takes over until it is destroyed.
class RUNNEL_API ReadLog final : private ReadObserver {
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
  ~ReadLog() override;

  std::vector<Entry> entries() const;  // In the order of their first reads.
  // The version that an entry's source has now.
  static std::string CurrentVersion(const Entry& entry);

 private:
  void OnRead(Kind kind, const std::string& name) override;

  const int64_t most_summed_bytes_;
  mutable std::mutex mutex_;
  std::set<std::string> sources_;
  std::vector<Entry> entries_;
  ReadObserver* const earlier_;
};

}  // namespace runnel
