#include "core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/descriptor.h"

namespace runnel {
namespace {

uintptr_t AddressOf(std::span<const std::byte> bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); }

struct Mappings {
  // Never destroyed: a tensor may outlive main.
  static Mappings& Get() {
    static auto* const kMappings = new Mappings;
    return *kMappings;
  }

  std::mutex mutex;
  std::map<uintptr_t, uintptr_t> starts_by_end;
};

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::Open(const std::string& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  return file.is_open() ? Map(file.number()) : nullptr;
}

std::shared_ptr<const MappedFile> MappedFile::Temporary(size_t size,
                                                        FunctionRef<std::span<const char>()> next) {
  // Writing past this limit would kill the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) return nullptr;
  const char* const folder = std::getenv("TMPDIR");
  // /tmp is often in memory.
  const Descriptor file(folder != nullptr ? folder : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR, 0600);
  if (!file.is_open()) return nullptr;
  while (size > 0) {
    const std::span<const char> piece = next();
    if (piece.empty() || write(file.number(), piece.data(), piece.size()) != std::ssize(piece))
      return nullptr;
    size -= piece.size();
  }
  return Map(file.number());
}

std::shared_ptr<const MappedFile> MappedFile::Map(int descriptor) {
  const off_t size = lseek(descriptor, 0, SEEK_END);
  const void* memory = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (memory == MAP_FAILED) return nullptr;
  const std::span bytes(static_cast<const std::byte*>(memory), size);
  std::shared_ptr<const MappedFile> file(new MappedFile(bytes));
  const std::lock_guard lock(Mappings::Get().mutex);
  Mappings::Get().starts_by_end[AddressOf(bytes) + bytes.size()] = AddressOf(bytes);
  return file;
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(Mappings::Get().mutex);
  Mappings::Get().starts_by_end.erase(AddressOf(bytes_) + bytes_.size());
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void ReleaseMappedPages(std::span<const std::byte> bytes) {
  Mappings& mappings = Mappings::Get();
  const std::lock_guard lock(mappings.mutex);
  const auto mapping = mappings.starts_by_end.lower_bound(AddressOf(bytes) + bytes.size());
  if (mapping == mappings.starts_by_end.end() || AddressOf(bytes) < mapping->second) return;
  const size_t before = AddressOf(bytes) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data()) - before, before + bytes.size(), MADV_DONTNEED);
}

}  // namespace runnel
