// Files used where they lie in the page cache, which costs neither a copy nor fresh memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "runnel/extend/function_ref.h"

namespace runnel {

// Read-only. Truncating the file while it is mapped kills the process, so only a user may ask for one
// that others can reach.
class MappedFile {
 public:
  // Null when the file cannot be mapped; reading it then says why, or works.
  static std::shared_ptr<const MappedFile> Open(const std::string& path);
  // A nameless file in $TMPDIR or /var/tmp, of the pieces that `next` gives. Null when it gives an empty one,
  // or the file cannot be written there.
  static std::shared_ptr<const MappedFile> Temporary(size_t size, FunctionRef<std::span<const char>()> next);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  static std::shared_ptr<const MappedFile> Map(int descriptor);
  explicit MappedFile(std::span<const std::byte> bytes) : bytes_(bytes) {}
  std::span<const std::byte> bytes_;
};

// Says that `bytes` will not be read for long, as weights are not once they are packed. If they lie in a
// MappedFile they stop counting as the process's memory, and stay readable. Other memory is left alone.
void ReleaseMappedPages(std::span<const std::byte> bytes);

}  // namespace runnel
