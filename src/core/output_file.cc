#include "core/output_file.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/descriptor.h"

namespace runnel {
namespace {

std::string FolderOf(const std::string& place) { return std::filesystem::path(place).parent_path(); }

// Random, since writers on several machines may share a folder and a process id.
std::string SpareNameBeside(const std::string& place) {
  std::random_device device;
  return Cat(FolderOf(place), "/.runnel-", device(), '-', device(), ".tmp");
}

// Through which a file without a name can be given one.
std::string ProcLinkOf(int descriptor) { return Cat("/proc/self/fd/", descriptor); }

}  // namespace

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path,
                                                               const std::string& place) {
  struct stat earlier {};
  const bool exists = stat(place.c_str(), &earlier) == 0;
  std::unique_ptr<OutputFile> file(new OutputFile(path, place));
  file->is_in_place_ = exists && !S_ISREG(earlier.st_mode);
  Descriptor descriptor =
      file->is_in_place_ ? Descriptor(place, O_WRONLY) : Descriptor(FolderOf(place), O_RDWR | O_TMPFILE);
  // Network file systems have no nameless files.
  if (!file->is_in_place_ && access(ProcLinkOf(descriptor.number()).c_str(), F_OK) != 0) {
    file->draft_ = SpareNameBeside(place);
    descriptor = Descriptor(file->draft_, O_RDWR | O_CREAT | O_EXCL);
  }
  if (!descriptor.is_open()) return SystemError(path, errno);
  if (exists && !file->is_in_place_) fchmod(descriptor.number(), earlier.st_mode);
  file->stream_ = fdopen(descriptor.number(), file->is_in_place_ ? "wb" : "r+b");
  if (file->stream_ == nullptr) return SystemError(path, errno);
  descriptor.Release();
  return file;
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) std::fclose(stream_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

absl::Status OutputFile::Append(std::string_view bytes) {
  if (stream_ == nullptr) return FailedPrecondition(path_, ": already closed");
  if (bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, stream_) == 1) return absl::OkStatus();
  return SystemError(path_, errno);
}

absl::Status OutputFile::Seek(int64_t offset, int whence) {
  if (stream_ == nullptr) return FailedPrecondition(path_, ": already closed");
  return fseeko(stream_, offset, whence) == 0 ? absl::OkStatus() : SystemError(path_, errno);
}

absl::Status OutputFile::ReadAt(int64_t offset, std::span<char> buffer) {
  RETURN_IF_ERROR(Seek(offset, SEEK_SET));
  if (std::fread(buffer.data(), 1, buffer.size(), stream_) != buffer.size())
    return DataLoss(path_, ": the draft cannot be read back");
  return Seek(0, SEEK_END);
}

absl::Status OutputFile::WriteAt(int64_t offset, std::string_view bytes) {
  RETURN_IF_ERROR(Seek(offset, SEEK_SET));
  RETURN_IF_ERROR(Append(bytes));
  return Seek(0, SEEK_END);
}

absl::Status OutputFile::Resize(int64_t size) {
  RETURN_IF_ERROR(Seek(0, SEEK_SET));
  return ftruncate(fileno(stream_), size) == 0 ? Seek(0, SEEK_END) : SystemError(path_, errno);
}

absl::Status OutputFile::Close() {
  if (stream_ == nullptr) return absl::OkStatus();
  if (std::ferror(stream_) != 0) return DataLoss(path_, ": an earlier write failed");
  if (std::fflush(stream_) != 0 || (!is_in_place_ && fsync(fileno(stream_)) != 0))
    return SystemError(path_, errno);
  if (!is_in_place_ && draft_.empty()) {
    std::string name = SpareNameBeside(place_);
    if (linkat(AT_FDCWD, ProcLinkOf(fileno(stream_)).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      return SystemError(path_, errno);
    draft_ = std::move(name);
  }
  std::fclose(std::exchange(stream_, nullptr));
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  RETURN_IF_ERROR(Close());
  if (!is_in_place_ && std::rename(draft_.c_str(), place_.c_str()) != 0) return SystemError(path_, errno);
  draft_.clear();
  return absl::OkStatus();
}

absl::Status OutputFile::CommitTogether(std::span<const std::unique_ptr<OutputFile>> files) {
  if (files.size() <= 1) return files.empty() ? absl::OkStatus() : files[0]->Commit();
  struct Change {
    OutputFile* file;
    std::string spare;  // Where the earlier file waits.
    bool had_earlier = false;
    bool is_committed = false;
  };
  std::vector<Change> changes;
  for (const std::unique_ptr<OutputFile>& file : files) {
    RETURN_IF_ERROR(file->Close());
    if (!file->is_in_place_) changes.push_back({file.get(), SpareNameBeside(file->place_)});
  }
  const Descriptor folder(FolderOf(files[0]->place_), O_RDONLY);
  while (flock(folder.number(), LOCK_EX) != 0 && errno == EINTR) {
  }

  absl::Cleanup undo = [&] {
    for (const Change& change : changes) {
      if (change.is_committed) unlink(change.file->place_.c_str());
    }
    for (const Change& change : changes) {
      if (change.had_earlier) std::rename(change.spare.c_str(), change.file->place_.c_str());
    }
  };
  for (Change& change : changes) {
    change.had_earlier = std::rename(change.file->place_.c_str(), change.spare.c_str()) == 0;
    if (!change.had_earlier && errno != ENOENT) return SystemError(change.file->path_, errno);
  }
  for (Change& change : changes) {
    RETURN_IF_ERROR(change.file->Commit());
    change.is_committed = true;
  }
  std::move(undo).Cancel();
  for (const Change& change : changes) unlink(change.spare.c_str());
  return absl::OkStatus();
}

}  // namespace runnel
