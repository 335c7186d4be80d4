#include "formats/npz.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/status.h"
#include "formats/npy.h"

namespace runnel {
namespace {

absl::Status DamagedArchive() { return DataLoss("the archive is cut short or damaged"); }

// minizip's cursor over the members of an archive.
class ZipCursor {
 public:
  explicit ZipCursor(const InputFile& file) : file_(file) {
    zlib_filefunc64_def functions = {
        .zopen64_file = [](void* self, const void* /*name*/, int /*mode*/) { return self; },
        .zread_file = [](void* self, void* /*stream*/, void* to, uLong size) -> uLong {
          ZipCursor& cursor = *static_cast<ZipCursor*>(self);
          const size_t count =
              cursor.file_.Read(cursor.position_, {static_cast<char*>(to), size}).value_or(0);
          cursor.position_ += static_cast<int64_t>(count);
          return count;
        },
        .ztell64_file = [](void* self, void* /*stream*/) -> ZPOS64_T {
          return static_cast<ZipCursor*>(self)->position_;
        },
        .zseek64_file = [](void* self, void* /*stream*/, ZPOS64_T offset, int origin) -> int64_t {
          ZipCursor& cursor = *static_cast<ZipCursor*>(self);
          const int64_t size = cursor.file_.size();
          const int64_t base = origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                               : origin == ZLIB_FILEFUNC_SEEK_CUR ? cursor.position_
                                                                  : size;
          if (offset > static_cast<ZPOS64_T>(size - base)) return -1;
          cursor.position_ = base + static_cast<int64_t>(offset);
          return 0;
        },
        .zclose_file = [](void* /*self*/, void* /*stream*/) { return 0; },
        .zerror_file = [](void* /*self*/, void* /*stream*/) { return 0; },
        .opaque = this};
    handle_ = unzOpen2_64("", &functions);
  }
  ZipCursor(const ZipCursor&) = delete;
  ZipCursor& operator=(const ZipCursor&) = delete;
  ~ZipCursor() { unzClose(handle_); }

  unzFile handle() const { return handle_; }

 private:
  const InputFile& file_;
  int64_t position_ = 0;
  unzFile handle_;
};

class ZipMember final : public InputFile {
 public:
  ZipMember(std::string path, int64_t size, std::unique_ptr<ZipCursor> cursor)
      : InputFile(std::move(path), size), cursor_(std::move(cursor)) {}

  absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const override {
    constexpr int64_t kLongestRead = 1 << 30;
    const int64_t wanted = std::min(std::ssize(buffer), size() - offset);
    for (int64_t done = 0; done < wanted;) {
      const int count =
          unzReadCurrentFile(cursor_->handle(), buffer.data() + done, std::min(wanted - done, kLongestRead));
      if (count <= 0) return DamagedArchive();
      done += count;
      if (offset + done == size() && unzCloseCurrentFile(cursor_->handle()) != UNZ_OK)
        return DamagedArchive();  // Its checksum.
    }
    return wanted;
  }
  absl::Status CheckUnchanged() const override { return absl::OkStatus(); }

 private:
  const std::unique_ptr<ZipCursor> cursor_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> ListNpz(const InputFile& archive) {
  const ZipCursor cursor(archive);
  std::vector<std::string> names;
  std::string member(UINT16_MAX, '\0');
  for (int found = unzGoToFirstFile(cursor.handle()); found != UNZ_END_OF_LIST_OF_FILE;
       found = unzGoToNextFile(cursor.handle())) {
    unz_file_info64 info{};
    if (found != UNZ_OK || unzGetCurrentFileInfo64(cursor.handle(), &info, member.data(), member.size(),
                                                   nullptr, 0, nullptr, 0) != UNZ_OK)
      return DamagedArchive();
    const std::string_view name(member.data(), info.size_filename);
    names.emplace_back(name.substr(0, name.size() - (name.ends_with(".npy") ? 4 : 0)));
  }
  return names;
}

absl::StatusOr<std::unique_ptr<InputFile>> OpenNpzArray(const InputFile& archive, size_t position) {
  constexpr uint64_t kMostExpansion = 1032;  // Deflate's own.
  auto cursor = std::make_unique<ZipCursor>(archive);
  int found = unzGoToFirstFile(cursor->handle());
  for (; found == UNZ_OK && position > 0; --position) found = unzGoToNextFile(cursor->handle());
  unz_file_info64 info{};
  if (found != UNZ_OK ||
      unzGetCurrentFileInfo64(cursor->handle(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      info.uncompressed_size / kMostExpansion > archive.size() ||
      unzOpenCurrentFile(cursor->handle()) != UNZ_OK) {
    return DamagedArchive();
  }
  return std::unique_ptr<InputFile>(
      std::make_unique<ZipMember>(archive.path(), info.uncompressed_size, std::move(cursor)));
}

absl::StatusOr<Tensor> TensorFromNpz(std::string_view bytes, std::string_view name, bool or_only,
                                     Allocator& allocator) {
  const std::unique_ptr<InputFile> archive = InputFile::InMemory("", bytes, nullptr);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNpz(*archive));
  const auto found =
      or_only && names.size() == 1 ? names.begin() : std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    return NotFound("there is no array ", name, " among ", absl::StrJoin(names, ", "),
                    "; choose one as FILE.npz:", names.empty() ? "" : names[0]);
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> array, OpenNpzArray(*archive, found - names.begin()));
  Reservation room;
  RETURN_IF_ERROR(room.Add(allocator, array->size()));
  ASSIGN_OR_RETURN(const std::string contents, array->ReadAll());
  return TensorFromNpy(contents, allocator);
}

}  // namespace runnel
