#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>

#include "absl/strings/escaping.h"
#include "core/files.h"
#include "core/status.h"
#include "formats/crc32c.h"
#include "runnel/files.h"

namespace runnel {
namespace {

using ReadKind = ReadObserver::Kind;
constexpr std::array<std::string_view, 4> kKindNames = {"file ", "folder ", "pattern ",
                                                        "the number of processors"};
constexpr std::string_view kModified = " modified ";

absl::StatusOr<std::string> FileVersion(const std::string& path, int64_t most_summed_bytes) {
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, FileSystem().Open(path));
  if (file->size() > most_summed_bytes) {
    ASSIGN_OR_RETURN(const std::string local, LocalPath(path));
    std::error_code ignored;
    return Cat(file->size(), kModified,
               std::filesystem::last_write_time(local, ignored).time_since_epoch().count());
  }
  constexpr int64_t kBlock = 256 << 10;
  std::string block(std::min(kBlock, file->size()), '\0');
  uint32_t sum = 0;
  for (int64_t offset = 0; offset < file->size(); offset += kBlock) {
    ASSIGN_OR_RETURN(const size_t count, file->Read(offset, block));
    sum = Crc32c({block.data(), count}, sum);
  }
  return Cat(file->size(), " crc ", sum);
}

absl::StatusOr<std::string> VersionOf(ReadKind kind, const std::string& name, int64_t most_summed_bytes) {
  if (kind == ReadKind::kFile) return FileVersion(name, most_summed_bytes);
  if (kind == ReadKind::kProcessors) return Cat(std::thread::hardware_concurrency());
  ASSIGN_OR_RETURN(const std::vector<std::string> names,
                   kind == ReadKind::kFolder ? FileSystem().List(name) : FileSystem().Match(name));
  uint32_t sum = 0;
  for (const std::string& found : names) sum = Crc32c({found.c_str(), found.size() + 1}, sum);
  return Cat(names.size(), " crc ", sum);
}

}  // namespace

bool ReadLog::Entry::is_portable() const { return version.find(kModified) == std::string::npos; }

class ReadLog::Observer final : private ReadObserver {
 public:
  explicit Observer(int64_t most_summed_bytes)
      : most_summed_bytes_(most_summed_bytes), earlier_(Install(this)) {}
  ~Observer() override { Install(earlier_); }

  std::vector<Entry> entries() const {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

 private:
  void OnRead(Kind kind, const std::string& name) override {
    const std::string source = Cat(kKindNames[static_cast<size_t>(kind)], absl::CEscape(name));
    std::unique_lock lock(mutex_);
    if (!sources_.insert(source).second) return;
    const size_t position = entries_.size();
    entries_.push_back({source, ""});
    lock.unlock();
    std::string version = VersionOf(kind, name, most_summed_bytes_).value_or("");
    lock.lock();
    entries_[position].version = std::move(version);
  }

  const int64_t most_summed_bytes_;
  mutable std::mutex mutex_;
  std::set<std::string> sources_;
  std::vector<Entry> entries_;
  ReadObserver* const earlier_;
};

ReadLog::ReadLog(int64_t most_summed_bytes) : observer_(std::make_unique<Observer>(most_summed_bytes)) {}
ReadLog::~ReadLog() = default;

std::vector<ReadLog::Entry> ReadLog::entries() const { return observer_->entries(); }

std::string ReadLog::CurrentVersion(const Entry& entry) {
  const auto* kind = std::find_if(kKindNames.begin(), kKindNames.end(),
                                  [&](std::string_view start) { return entry.source.starts_with(start); });
  std::string name;
  if (kind == kKindNames.end() || !absl::CUnescape(entry.source.substr(kind->size()), &name)) return "";
  return VersionOf(static_cast<ReadKind>(kind - kKindNames.begin()), name,
                   entry.is_portable() ? INT64_MAX : -1)
      .value_or("");
}

}  // namespace runnel
