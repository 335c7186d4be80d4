#include "core/input_file.h"

#include <sys/stat.h>

#include <optional>
#include <tuple>

#include "core/descriptor.h"

namespace runnel {
namespace {

auto IdentityOf(const struct stat& facts) {
  return std::tuple(facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

// An open regular file, and what the system said of it then.
struct OpenedFile {
  static absl::StatusOr<OpenedFile> At(const std::string& path, const std::string& place) {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    OpenedFile file{Descriptor(place, O_RDONLY | O_NONBLOCK)};
    if (!file.descriptor.is_open() || fstat(file.descriptor.number(), &file.facts) != 0)
      return SystemError(path, errno);
    if (S_ISDIR(file.facts.st_mode)) return SystemError(path, EISDIR);
    if (!S_ISREG(file.facts.st_mode)) return FailedPrecondition(path, ": not a regular file");
    return file;
  }

  absl::StatusOr<size_t> Read(const std::string& path, int64_t offset, std::span<char> buffer) const {
    size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count = pread(descriptor.number(), buffer.data() + done, buffer.size() - done,
                                  offset + static_cast<off_t>(done));
      if (count == 0) break;
      if (count > 0) {
        done += count;
      } else if (errno != EINTR) {
        return SystemError(path, errno);
      }
    }
    return done;
  }

  absl::Status CheckIs(const std::string& path, const struct stat& expected) const {
    struct stat now {};
    if (fstat(descriptor.number(), &now) != 0) return SystemError(path, errno);
    if (IdentityOf(now) == IdentityOf(expected)) return absl::OkStatus();
    return FailedPrecondition(path, ": the file has changed since it was opened");
  }

  Descriptor descriptor;
  struct stat facts {};
};

class HeldInput final : public InputFile {
 public:
  HeldInput(std::string path, OpenedFile file)
      : InputFile(std::move(path), file.facts.st_size), file_(std::move(file)) {}

  absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const override {
    return file_.Read(path(), offset, buffer);
  }
  absl::Status CheckUnchanged() const override { return file_.CheckIs(path(), file_.facts); }

 private:
  const OpenedFile file_;
};

class DetachedInput final : public InputFile {
 public:
  DetachedInput(std::string path, std::string place, const struct stat& facts)
      : InputFile(std::move(path), facts.st_size), place_(std::move(place)), facts_(facts) {}

  absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const override {
    ASSIGN_OR_RETURN(const OpenedFile file, OpenedFile::At(path(), place_));
    ASSIGN_OR_RETURN(const size_t count, file.Read(path(), offset, buffer));
    RETURN_IF_ERROR(file.CheckIs(path(), facts_));
    return count;
  }
  absl::Status CheckUnchanged() const override { return Read(0, {}).status(); }

 private:
  const std::string place_;
  const struct stat facts_;
};

class PipeInput final : public InputFile {
 public:
  PipeInput(std::string path, std::optional<Descriptor> pipe)
      : InputFile(std::move(path), kUnknownSize), pipe_(std::move(pipe)) {}

  absl::StatusOr<size_t> Read(int64_t /*offset*/, std::span<char> buffer) const override {
    size_t done = 0;
    while (done < buffer.size() && !has_ended_) {
      const ssize_t count =
          read(pipe_ ? pipe_->number() : STDIN_FILENO, buffer.data() + done, buffer.size() - done);
      if (count < 0 && errno != EINTR) return SystemError(path(), errno);
      done += std::max<ssize_t>(count, 0);
      has_ended_ = count == 0;
    }
    return done;
  }
  absl::Status CheckUnchanged() const override { return absl::OkStatus(); }

 private:
  const std::optional<Descriptor> pipe_;
  mutable bool has_ended_ = false;  // A terminal would wait for more.
};

class MemoryInput final : public InputFile {
 public:
  MemoryInput(std::string path, std::string_view bytes, std::shared_ptr<const void> owner)
      : InputFile(std::move(path), std::ssize(bytes)), bytes_(bytes), owner_(std::move(owner)) {}

  absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const override {
    return bytes_.copy(buffer.data(), buffer.size(), std::min(offset, size()));
  }
  absl::Status CheckUnchanged() const override { return absl::OkStatus(); }

 private:
  const std::string_view bytes_;
  const std::shared_ptr<const void> owner_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::string& path,
                                                           const std::string& place) {
  ASSIGN_OR_RETURN(OpenedFile file, OpenedFile::At(path, place));
  return std::unique_ptr<InputFile>(std::make_unique<HeldInput>(path, std::move(file)));
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::OpenDetached(const std::string& path,
                                                                   const std::string& place) {
  ASSIGN_OR_RETURN(const OpenedFile file, OpenedFile::At(path, place));
  return std::unique_ptr<InputFile>(std::make_unique<DetachedInput>(path, place, file.facts));
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::OpenPipe(const std::string& path) {
  if (path == "-")
    return std::unique_ptr<InputFile>(std::make_unique<PipeInput>("the standard input", std::nullopt));
  Descriptor pipe(path, O_RDONLY);
  if (!pipe.is_open()) return SystemError(path, errno);
  return std::unique_ptr<InputFile>(std::make_unique<PipeInput>(path, std::move(pipe)));
}

std::unique_ptr<InputFile> InputFile::InMemory(std::string path, std::string_view bytes,
                                               std::shared_ptr<const void> owner) {
  return std::make_unique<MemoryInput>(std::move(path), bytes, std::move(owner));
}

absl::StatusOr<std::string> InputFile::ReadAll() const {
  std::string bytes;
  try {
    bytes.resize(size());
  } catch (const std::bad_alloc&) {
    return Exhausted(path(), ": there is no memory for its ", size(), " bytes");
  }
  ASSIGN_OR_RETURN(const size_t count, Read(0, bytes));
  RETURN_IF_ERROR(CheckUnchanged());
  bytes.resize(count);
  return bytes;
}

}  // namespace runnel
