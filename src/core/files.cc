#include "core/files.h"

#include <glob.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <shared_mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "core/descriptor.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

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

// These two give the path to use, which is the one that was checked.
absl::StatusOr<fs::path> ForReading(const FilePolicy& policy, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string local, LocalPath(path));
  if (!policy.confine_reads) return fs::path(local);
  ASSIGN_OR_RETURN(fs::path place, Resolve(local));
  if (LiesBelowAny(place, policy.readable) || LiesBelowAny(place, policy.writable)) return place;
  return PermissionDenied(path, ": reading is not allowed at ", place.native(),
                          "; see the option allow_read");
}

absl::StatusOr<fs::path> ForWriting(const FilePolicy& policy, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string local, LocalPath(path));
  ASSIGN_OR_RETURN(fs::path place, Resolve(local));
  if (!policy.confine_writes || LiesBelowAny(place, policy.writable)) return place;
  return PermissionDenied(path, ": writing is not allowed at ", place.native(),
                          "; see the option allow_write");
}

absl::StatusOr<fs::path> ForCreating(const FilePolicy& policy, const std::string& path) {
  ASSIGN_OR_RETURN(fs::path place, ForWriting(policy, path));
  std::error_code error;
  fs::create_directories(place.parent_path(), error);
  RETURN_IF_ERROR(StatusOf(path, error));
  return place;
}

absl::StatusOr<std::string> ReadPipe(const std::string& path) {
  const Descriptor pipe(path, O_RDONLY);
  if (!pipe.is_open()) return SystemError(path, errno);
  std::string bytes;
  std::array<char, BUFSIZ> chunk{};
  while (const ssize_t count = read(pipe.number(), chunk.data(), chunk.size())) {
    if (count < 0) return SystemError(path, errno);
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

struct Observation {
  std::shared_mutex mutex;
  ReadObserver* observer = nullptr;
} observation;

}  // namespace

absl::StatusOr<std::string> LocalPath(const std::string& path) {
  if (path.empty()) return NotFound("a file's name is empty");
  if (path.find('\0') != std::string::npos) return Invalid(path.c_str(), ": the name holds a zero byte");
  constexpr std::string_view kAfterScheme = "://";
  const size_t end = path.find(kAfterScheme);
  const std::string_view scheme = std::string_view(path).substr(0, end);
  if (end == std::string::npos || end == 0 || !std::all_of(scheme.begin(), scheme.end(), absl::ascii_isalnum))
    return path;
  if (scheme != "file") return Unimplemented(path, ": Runnel has no file system for ", scheme, kAfterScheme);
  return path.substr(std::min(path.find('/', end + kAfterScheme.size()), path.size()));
}

ReadObserver* ReadObserver::Install(ReadObserver* observer) {
  const std::lock_guard lock(observation.mutex);
  return std::exchange(observation.observer, observer);
}

void ReadObserver::Notify(Kind kind, const std::string& name) {
  thread_local bool is_notifying = false;
  if (std::exchange(is_notifying, true)) return;
  const absl::Cleanup end = [] { is_notifying = false; };
  const std::shared_lock lock(observation.mutex);
  if (observation.observer != nullptr) observation.observer->OnRead(kind, name);
}

FileSystem::FileSystem(FilePolicy policy)
    : policy_{.confine_reads = policy.confine_reads, .confine_writes = policy.confine_writes} {
  // Resolved once, so that what is allowed does not move with the working folder.
  for (auto roots : {&FilePolicy::readable, &FilePolicy::writable}) {
    for (const std::string& root : policy.*roots) {
      if (absl::StatusOr<fs::path> place = Resolve(root); place.ok()) (policy_.*roots).push_back(*place);
    }
  }
}

void FileSystem::Pin(const std::string& path, Pinned bytes) {
  pinned_.insert_or_assign(fs::path(path).lexically_normal(), std::move(bytes));
}

const FileSystem::Pinned* FileSystem::FindPinned(const std::string& path) const {
  if (pinned_.empty()) return nullptr;
  const auto found = pinned_.find(fs::path(path).lexically_normal());
  return found == pinned_.end() ? nullptr : &found->second;
}

absl::StatusOr<std::unique_ptr<InputFile>> FileSystem::Open(const std::string& path) const {
  if (const Pinned* pinned = FindPinned(path)) {
    RETURN_IF_ERROR(pinned->status());
    return InputFile::InMemory(path, ***pinned, **pinned);
  }
  ASSIGN_OR_RETURN(const fs::path place, ForReading(policy_, path));
  ReadObserver::Notify(ReadObserver::Kind::kFile, path);
  return InputFile::Open(path, place);
}

absl::StatusOr<std::unique_ptr<InputFile>> FileSystem::OpenDetached(const std::string& path) const {
  if (FindPinned(path) != nullptr) return Open(path);
  ASSIGN_OR_RETURN(const fs::path allowed, ForReading(policy_, path));
  // Neither a link nor the working folder may move it later.
  ASSIGN_OR_RETURN(const fs::path place, Resolve(allowed));
  ReadObserver::Notify(ReadObserver::Kind::kFile, path);
  return InputFile::OpenDetached(path, place);
}

absl::StatusOr<std::string> FileSystem::Read(const std::string& path) const {
  // Only the user may name a pipe, such as /dev/stdin: it could keep a run waiting past its deadline.
  std::error_code ignored;
  if (!policy_.confine_reads && !policy_.confine_writes && fs::is_fifo(path, ignored)) return ReadPipe(path);
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, Open(path));
  return file->ReadAll();
}

bool FileSystem::Exists(const std::string& path) const {
  if (const Pinned* pinned = FindPinned(path)) return pinned->ok();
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
  ReadObserver::Notify(ReadObserver::Kind::kFolder, folder);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(place, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  RETURN_IF_ERROR(StatusOf(folder, error));
  std::sort(names.begin(), names.end());
  return names;
}

absl::StatusOr<std::vector<std::string>> FileSystem::Match(const std::string& spelling) const {
  std::vector<std::string> paths;
  if (spelling.empty()) return paths;
  if (const Pinned* pinned = FindPinned(spelling)) return pinned->ok() ? std::vector{spelling} : paths;
  ASSIGN_OR_RETURN(const std::string pattern, LocalPath(spelling));
  const std::string scheme = spelling.substr(0, spelling.size() - pattern.size());
  const size_t wildcard = pattern.find_first_of("*?[");
  const std::string fixed = wildcard == std::string::npos
                                ? pattern
                                : (fs::path(".") / pattern.substr(0, wildcard)).parent_path().native();
  RETURN_IF_ERROR(ForReading(policy_, fixed).status());
  ReadObserver::Notify(ReadObserver::Kind::kPattern, spelling);

  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> release(&found, globfree);
  // As in TensorFlow, a wildcard matches hidden names, but not "." or "..".
  if (glob(pattern.c_str(), GLOB_NOSORT | GLOB_PERIOD, nullptr, &found) == GLOB_NOSPACE) {
    return Exhausted(pattern, ": too many files match");
  }
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    const fs::path name = fs::path(path).filename();
    if (wildcard != std::string::npos && (name == "." || name == "..")) continue;
    if (ForReading(policy_, path).ok()) paths.push_back(scheme + path);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

absl::StatusOr<std::unique_ptr<OutputFile>> FileSystem::Create(const std::string& path) const {
  ASSIGN_OR_RETURN(const fs::path place, ForCreating(policy_, path));
  std::error_code ignored;
  if (policy_.confine_writes && fs::is_other(place, ignored))
    return FailedPrecondition(path, ": not a regular file");
  return OutputFile::Create(path, place);
}

absl::Status FileSystem::Write(const std::string& path, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, Create(path));
  RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::Status FileSystem::Append(const std::string& path, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const fs::path place, ForCreating(policy_, path));
  // Without O_NONBLOCK, opening a pipe would wait for its reader.
  const Descriptor log(place, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK);
  if (!log.is_open()) return SystemError(path, errno);
  const int descriptor = log.number();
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
  ASSIGN_OR_RETURN(const fs::path target, ForCreating(policy_, to));
  unlink(target.c_str());
  if (link(source.c_str(), target.c_str()) == 0) return absl::OkStatus();
  std::error_code error;
  if (!fs::copy_file(source, target, error)) unlink(target.c_str());
  return StatusOf(from, error);
}

absl::Status FileSystem::Remove(const std::string& path) const {
  ASSIGN_OR_RETURN(const fs::path place, ForWriting(policy_, path));
  return std::remove(place.c_str()) == 0 ? absl::OkStatus() : SystemError(path, errno);
}

}  // namespace runnel
