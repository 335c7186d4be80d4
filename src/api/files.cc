#include "runnel/files.h"

#include "core/files.h"
#include "formats/crc32c.h"

namespace runnel::files {

absl::StatusOr<std::string> Read(const std::string& path) { return FileSystem().Read(path); }
absl::Status Write(const std::string& path, std::string_view bytes) {
  return FileSystem().Write(path, bytes);
}
absl::Status Rename(const std::string& from, const std::string& to) { return FileSystem().Rename(from, to); }
uint32_t Checksum(std::string_view bytes) { return Crc32c(bytes); }

}  // namespace runnel::files
