// Files used where they lie in the page cache, which costs neither a copy nor fresh memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace runnel {

// Read-only. Truncating the file while it is mapped kills the process, so only a user may ask for one.
class MappedFile {
 public:
  // Null when the file cannot be mapped; reading it then says why, or works.
  static std::shared_ptr<const MappedFile> Open(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  explicit MappedFile(std::span<const std::byte> bytes) : bytes_(bytes) {}
  std::span<const std::byte> bytes_;
};

// Says that `bytes` will not be read for long, as weights are not once they are packed. If they lie in a
// MappedFile they stop counting as the process's memory, and stay readable. Other memory is left alone.
void ReleaseMappedPages(std::span<const std::byte> bytes);

}  // namespace runnel
