// A row for each file.
#include "core/files.h"

#include <algorithm>

#include "core/status.h"
#include "rows/formats.h"

namespace runnel::rows {
namespace {

class FileReader final : public Reader {
 public:
  FileReader(std::vector<std::string> paths, Allocator& allocator)
      : paths_(std::move(paths)), allocator_(allocator) {
    traits_ = {.unit = "", .whole = kContents, .first_data = kContents};
    columns_ = {"file", "name", "contents"};
  }

  absl::Status Select(const std::vector<int>& used, const std::vector<int>& /*numeric*/) override {
    reads_contents_ = std::count(used.begin(), used.end(), kContents) > 0;
    return absl::OkStatus();
  }

  absl::Status Read(ReadLimits limits, std::vector<Record>& records) override {
    constexpr int64_t kTypicalSize = 128 << 10;
    records.clear();
    for (; std::ssize(records) < std::min(limits.records, limits.bytes / kTypicalSize) &&
           done_ < std::ssize(paths_);
         ++done_)
      records.push_back({paths_[done_], done_ + 1});
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    if (reads_contents_) {
      ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, FileSystem().Open(std::string(record.bytes)));
      RETURN_IF_ERROR(allocator_.CheckRoom(file->size()));
      ASSIGN_OR_RETURN(out.storage, file->ReadAll());
    }
    out.cells = {{Cell::Kind::kBytes, record.bytes},
                 {Cell::Kind::kBytes, record.bytes.substr(record.bytes.rfind('/') + 1)},
                 {Cell::Kind::kBytes, out.storage}};
    return absl::OkStatus();
  }

  std::string TextOf(const Record& /*record*/) const override { return ""; }
  double share() const override { return static_cast<double>(done_) / static_cast<double>(paths_.size()); }

 private:
  static constexpr int kContents = 2;

  const std::vector<std::string> paths_;
  Allocator& allocator_;
  bool reads_contents_ = false;
  int64_t done_ = 0;
};

}  // namespace

ReaderOr OpenFiles(std::vector<std::string> paths, Allocator& allocator) {
  return std::unique_ptr<Reader>(std::make_unique<FileReader>(std::move(paths), allocator));
}

}  // namespace runnel::rows
