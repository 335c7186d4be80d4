#include "formats/npz.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "formats/npy.h"

namespace runnel {
namespace {

// An archive's bytes, as the file that minizip reads.
struct MemoryFile {
  zlib_filefunc64_def Functions() {
    return {.zopen64_file = [](void* self, const void* /*name*/, int /*mode*/) { return self; },
            .zread_file = [](void* self, void* /*stream*/, void* to, uLong size) -> uLong {
              MemoryFile& file = *static_cast<MemoryFile*>(self);
              const size_t count = file.bytes.copy(static_cast<char*>(to), size, file.position);
              file.position += count;
              return count;
            },
            .ztell64_file = [](void* self, void* /*stream*/) -> ZPOS64_T {
              return static_cast<MemoryFile*>(self)->position;
            },
            .zseek64_file = [](void* self, void* /*stream*/, ZPOS64_T offset, int origin) -> int64_t {
              MemoryFile& file = *static_cast<MemoryFile*>(self);
              const size_t base = origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                                  : origin == ZLIB_FILEFUNC_SEEK_CUR ? file.position
                                                                     : file.bytes.size();
              if (offset > file.bytes.size() - base) return -1;
              file.position = base + offset;
              return 0;
            },
            .zclose_file = [](void* /*self*/, void* /*stream*/) { return 0; },
            .zerror_file = [](void* /*self*/, void* /*stream*/) { return 0; },
            .opaque = this};
  }

  std::string_view bytes;
  size_t position = 0;
};

absl::Status DamagedArchive() { return DataLoss("the archive is cut short or damaged"); }

absl::StatusOr<Tensor> ReadMember(unzFile archive, uint64_t size, size_t archive_size, Allocator& allocator) {
  constexpr uint64_t kMostExpansion = 1032;  // Deflate's own.
  constexpr uint64_t kLongestRead = 1 << 30;
  if (size / kMostExpansion > archive_size || unzOpenCurrentFile(archive) != UNZ_OK) return DamagedArchive();
  Reservation room;
  RETURN_IF_ERROR(room.Add(allocator, size));
  std::string contents(size, '\0');
  for (uint64_t done = 0; done < size;) {
    const int count =
        unzReadCurrentFile(archive, contents.data() + done, std::min(size - done, kLongestRead));
    if (count <= 0) return DamagedArchive();
    done += count;
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) return DamagedArchive();  // Its checksum.
  return TensorFromNpy(contents, allocator);
}

}  // namespace

absl::StatusOr<Tensor> TensorFromNpz(std::string_view bytes, std::string_view name, bool or_only,
                                     Allocator& allocator) {
  MemoryFile file{bytes};
  zlib_filefunc64_def functions = file.Functions();
  unzFile archive = unzOpen2_64("", &functions);
  const absl::Cleanup close = [&] { unzClose(archive); };
  unz_global_info64 directory{};
  if (unzGetGlobalInfo64(archive, &directory) != UNZ_OK) return DamagedArchive();
  std::string first, names, member(UINT16_MAX, '\0');
  for (int found = unzGoToFirstFile(archive); found != UNZ_END_OF_LIST_OF_FILE;
       found = unzGoToNextFile(archive)) {
    unz_file_info64 info{};
    if (found != UNZ_OK || unzGetCurrentFileInfo64(archive, &info, member.data(), member.size(), nullptr, 0,
                                                   nullptr, 0) != UNZ_OK)
      return DamagedArchive();
    std::string_view array(member.data(), info.size_filename);
    if (array.ends_with(".npy")) array.remove_suffix(4);
    if (array == name || (or_only && directory.number_entry == 1))
      return ReadMember(archive, info.uncompressed_size, bytes.size(), allocator);
    if (names.empty()) first = array;
    names += Cat(names.empty() ? "" : ", ", array);
  }
  return NotFound("there is no array ", name, " among ", names, "; choose one as FILE.npz:", first);
}

}  // namespace runnel
