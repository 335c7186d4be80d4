#include "core/files.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

absl::Status SystemError(const std::string& path, int number) {
  return {absl::ErrnoToStatusCode(number), Cat(path, ": ", std::generic_category().message(number))};
}

absl::Status StatusOf(const std::string& path, const std::error_code& error) {
  return error ? SystemError(path, error.value()) : absl::OkStatus();
}

// The place that `path` leads to, free of links and "..". It need not exist.
absl::StatusOr<fs::path> Resolve(const std::string& path) {
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  // Twice, because dropping "missing/.." may uncover a link that the first pass did not reach.
  for (int pass = 0; pass < 2 && !error; ++pass) place = fs::weakly_canonical(place, error);
  RETURN_IF_ERROR(StatusOf(path, error));
  return place.has_filename() ? place : place.parent_path();
}

bool LiesBelowAny(const fs::path& place, const std::vector<std::string>& roots) {
  return std::any_of(roots.begin(), roots.end(), [&](const std::string& name) {
    const fs::path root = name;
    return std::mismatch(root.begin(), root.end(), place.begin(), place.end()).first == root.end();
  });
}

absl::Status CheckName(const std::string& path) {
  if (path.empty()) return NotFound("a file's name is empty");
  if (path.find('\0') != std::string::npos) return Invalid(path.c_str(), ": the name holds a zero byte");
  return absl::OkStatus();
}

// These two give the path to use, which is the one that was checked.
absl::StatusOr<fs::path> ForReading(const FilePolicy& policy, const std::string& path) {
  RETURN_IF_ERROR(CheckName(path));
  if (!policy.confine_reads) return fs::path(path);
  ASSIGN_OR_RETURN(fs::path place, Resolve(path));
  if (LiesBelowAny(place, policy.readable) || LiesBelowAny(place, policy.writable)) return place;
  return PermissionDenied(path, ": reading is not allowed at ", place.native(), "; see --allow-read");
}

absl::StatusOr<fs::path> ForWriting(const FilePolicy& policy, const std::string& path) {
  RETURN_IF_ERROR(CheckName(path));
  ASSIGN_OR_RETURN(fs::path place, Resolve(path));
  if (!policy.confine_writes || LiesBelowAny(place, policy.writable)) return place;
  return PermissionDenied(path, ": writing is not allowed at ", place.native(), "; see --allow-write");
}

absl::StatusOr<fs::path> ForCreating(const FilePolicy& policy, const std::string& path) {
  ASSIGN_OR_RETURN(fs::path place, ForWriting(policy, path));
  std::error_code error;
  fs::create_directories(place.parent_path(), error);
  RETURN_IF_ERROR(StatusOf(path, error));
  return place;
}

struct CloseStream {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, CloseStream>;

class RegularInput : public InputFile {
 public:
  RegularInput(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  ~RegularInput() override { close(descriptor_); }

  absl::Status Measure() {
    struct stat facts {};
    if (fstat(descriptor_, &facts) != 0) return SystemError(path_, errno);
    if (S_ISDIR(facts.st_mode)) return SystemError(path_, EISDIR);
    if (!S_ISREG(facts.st_mode)) return FailedPrecondition(path_, ": not a regular file");
    size_ = facts.st_size;
    return absl::OkStatus();
  }

  const std::string& path() const override { return path_; }
  int64_t size() const override { return size_; }

  absl::StatusOr<size_t> Read(int64_t offset, std::span<char> buffer) const override {
    size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count =
          pread(descriptor_, buffer.data() + done, buffer.size() - done, offset + static_cast<off_t>(done));
      if (count == 0) break;
      if (count > 0) {
        done += count;
      } else if (errno != EINTR) {
        return SystemError(path_, errno);
      }
    }
    return done;
  }

 private:
  const std::string path_;
  const int descriptor_;
  int64_t size_ = 0;
};

// Writes `draft`, and renames it to `place`.
class AtomicOutput : public OutputFile {
 public:
  AtomicOutput(std::string path, fs::path place, fs::path draft, Stream stream)
      : path_(std::move(path)),
        place_(std::move(place)),
        draft_(std::move(draft)),
        stream_(std::move(stream)) {}
  ~AtomicOutput() override {
    if (stream_ != nullptr && draft_ != place_) std::remove(draft_.c_str());
  }

  absl::Status Append(std::string_view bytes) override {
    if (stream_ == nullptr) return FailedPrecondition(path_, ": already committed");
    if (bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, stream_.get()) == 1)
      return absl::OkStatus();
    return SystemError(path_, errno);
  }

  absl::Status Commit() override {
    if (stream_ == nullptr) return FailedPrecondition(path_, ": already committed");
    if (std::ferror(stream_.get()) != 0) return DataLoss(path_, ": an earlier write failed");
    if (std::fflush(stream_.get()) != 0) return SystemError(path_, errno);
    if (draft_ != place_ &&
        (fsync(fileno(stream_.get())) != 0 || std::rename(draft_.c_str(), place_.c_str()) != 0)) {
      return SystemError(path_, errno);
    }
    stream_.reset();
    return absl::OkStatus();
  }

 private:
  const std::string path_;
  const fs::path place_;
  const fs::path draft_;
  Stream stream_;
};

absl::StatusOr<std::string> ReadStream(const std::string& path) {
  const Stream stream(std::fopen(path.c_str(), "rbe"));
  if (stream == nullptr) return SystemError(path, errno);
  std::string bytes;
  std::array<char, BUFSIZ> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), stream.get())) {
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(stream.get()) != 0) return SystemError(path, errno);
  return bytes;
}

}  // namespace

FileSystem::FileSystem(FilePolicy policy)
    : policy_{.confine_reads = policy.confine_reads, .confine_writes = policy.confine_writes} {
  // Resolved once, so that what is allowed does not move with the working folder.
  for (auto roots : {&FilePolicy::readable, &FilePolicy::writable}) {
    for (const std::string& root : policy.*roots) {
      if (absl::StatusOr<fs::path> place = Resolve(root); place.ok()) (policy_.*roots).push_back(*place);
    }
  }
}

absl::StatusOr<std::unique_ptr<InputFile>> FileSystem::Open(const std::string& path) const {
  ASSIGN_OR_RETURN(const fs::path place, ForReading(policy_, path));
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = open(place.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError(path, errno);
  auto file = std::make_unique<RegularInput>(path, descriptor);
  RETURN_IF_ERROR(file->Measure());
  return std::unique_ptr<InputFile>(std::move(file));
}

absl::StatusOr<std::string> FileSystem::Read(const std::string& path) const {
  // Only the user may name a pipe, such as /dev/stdin: it could keep a run waiting past its deadline.
  std::error_code ignored;
  if (!policy_.confine_reads && !policy_.confine_writes && fs::is_fifo(path, ignored))
    return ReadStream(path);
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, Open(path));
  std::string bytes;
  try {
    bytes.resize(file->size());
  } catch (const std::bad_alloc&) {
    return Exhausted(path, ": there is no memory for its ", file->size(), " bytes");
  }
  ASSIGN_OR_RETURN(const size_t count, file->Read(0, bytes));
  bytes.resize(count);
  return bytes;
}

bool FileSystem::Exists(const std::string& path) const {
  const absl::StatusOr<fs::path> place = ForReading(policy_, path);
  std::error_code ignored;
  return place.ok() && fs::exists(*place, ignored);
}

bool FileSystem::IsFolder(const std::string& path) const {
  const absl::StatusOr<fs::path> place = ForReading(policy_, path);
  std::error_code ignored;
  return place.ok() && fs::is_directory(*place, ignored);
}

absl::StatusOr<std::vector<std::string>> FileSystem::List(const std::string& folder) const {
  ASSIGN_OR_RETURN(const fs::path place, ForReading(policy_, folder));
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(place, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  RETURN_IF_ERROR(StatusOf(folder, error));
  std::sort(names.begin(), names.end());
  return names;
}

absl::StatusOr<std::vector<std::string>> FileSystem::Match(const std::string& pattern) const {
  std::vector<std::string> paths;
  if (pattern.empty()) return paths;
  RETURN_IF_ERROR(CheckName(pattern));
  const size_t wildcard = pattern.find_first_of("*?[");
  const std::string fixed = wildcard == std::string::npos
                                ? pattern
                                : (fs::path(".") / pattern.substr(0, wildcard)).parent_path().native();
  RETURN_IF_ERROR(ForReading(policy_, fixed).status());

  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> release(&found, globfree);
  // As in TensorFlow, a wildcard matches hidden names, but not "." or "..".
  if (glob(pattern.c_str(), GLOB_NOSORT | GLOB_PERIOD, nullptr, &found) == GLOB_NOSPACE) {
    return Exhausted(pattern, ": too many files match");
  }
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    const fs::path name = fs::path(path).filename();
    if (wildcard != std::string::npos && (name == "." || name == "..")) continue;
    if (ForReading(policy_, path).ok()) paths.emplace_back(path);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

absl::StatusOr<std::unique_ptr<OutputFile>> FileSystem::Create(const std::string& path) const {
  ASSIGN_OR_RETURN(const fs::path place, ForCreating(policy_, path));
  std::error_code ignored;
  const fs::file_status earlier = fs::status(place, ignored);
  if (fs::is_directory(earlier)) return SystemError(path, EISDIR);
  // A device or a pipe must be written in place, not replaced.
  const bool in_place = fs::is_other(earlier);
  if (in_place && policy_.confine_writes) return FailedPrecondition(path, ": not a regular file");

  static std::atomic<int64_t> drafts{0};
  fs::path draft = place;
  Stream stream;
  do {
    if (!in_place) draft.replace_filename(Cat(".runnel-", getpid(), "-", drafts++, ".tmp"));
    stream.reset(std::fopen(draft.c_str(), in_place ? "wbe" : "wbxe"));
  } while (stream == nullptr && errno == EEXIST);
  if (stream == nullptr) return SystemError(path, errno);
  if (fs::is_regular_file(earlier)) fs::permissions(draft, earlier.permissions(), ignored);
  return std::unique_ptr<OutputFile>(std::make_unique<AtomicOutput>(path, place, draft, std::move(stream)));
}

absl::Status FileSystem::Write(const std::string& path, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, Create(path));
  RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::Status FileSystem::Append(const std::string& path, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const fs::path place, ForCreating(policy_, path));
  // Without O_NONBLOCK, opening a pipe would wait for its reader.
  const int descriptor = open(place.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor < 0) return SystemError(path, errno);
  const absl::Cleanup release = [&] { close(descriptor); };
  struct stat before {};
  if (flock(descriptor, LOCK_EX) != 0 || fstat(descriptor, &before) != 0) return SystemError(path, errno);
  if (!S_ISREG(before.st_mode)) return FailedPrecondition(path, ": not a regular file");
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0) {
      const int error = errno;
      return SystemError(path, ftruncate(descriptor, before.st_size) == 0 ? error : errno);
    }
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status FileSystem::Rename(const std::string& from, const std::string& to) const {
  ASSIGN_OR_RETURN(const fs::path source, ForWriting(policy_, from));
  ASSIGN_OR_RETURN(const fs::path target, ForCreating(policy_, to));
  return std::rename(source.c_str(), target.c_str()) == 0 ? absl::OkStatus() : SystemError(from, errno);
}

absl::Status FileSystem::Link(const std::string& from, const std::string& to) const {
  ASSIGN_OR_RETURN(const fs::path source, ForWriting(policy_, from));
  ASSIGN_OR_RETURN(const fs::path target, ForWriting(policy_, to));
  unlink(target.c_str());
  return link(source.c_str(), target.c_str()) == 0 ? absl::OkStatus() : SystemError(to, errno);
}

absl::Status FileSystem::Remove(const std::string& path) const {
  ASSIGN_OR_RETURN(const fs::path place, ForWriting(policy_, path));
  return std::remove(place.c_str()) == 0 ? absl::OkStatus() : SystemError(path, errno);
}

}  // namespace runnel
