#include "cli/shards.h"

#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/shard_record.h"
#include "cli/status.h"
#include "cli/stream.h"
#include "runnel/files.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

namespace fs = std::filesystem;

// Reading a larger file of data twice would cost too much, so its time stands in for its checksum.
constexpr int64_t kMostSummedBytes = int64_t{64} << 20;

bool Exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

class ShardWriter {
 public:
  // `reads` has been noting all that the pipeline reads.
  ShardWriter(const Job& job, std::string folder, JobFingerprint fingerprint, const ReadLog& reads,
              const Settings& settings)
      : job_(job),
        folder_(std::move(folder)),
        fingerprint_(std::move(fingerprint)),
        reads_(reads),
        settings_(settings) {}

  absl::Status Run(const StreamJob& stream, const Dataset& whole) {
    RETURN_IF_ERROR(job_.Agree(CheckFolder(), settings_.run));
    const Dataset share = whole.Share(job_.rank(), job_.size());
    const int64_t total = whole.Cardinality().value_or(kUnknownCardinality);
    if (job_.rank() == 0) progress_.emplace(total, /*is_quiet=*/true, /*is_forwarded=*/!settings_.json);
    RETURN_IF_ERROR(CompleteShard(stream, share));
    RETURN_IF_ERROR(job_.Finish(
        record_->elements, [&](int64_t sum) { Show(sum); }, settings_.run));
    progress_.reset();
    return job_.rank() == 0 ? WriteManifest(stream.plan()) : absl::OkStatus();
  }

 private:
  std::string NameOf(int rank) const { return absl::StrFormat("shard-%05d-of-%05d", rank, job_.size()); }
  std::string PathOf(int rank) const { return Cat(folder_, "/", NameOf(rank)); }

  std::string ManifestPath() const { return folder_ + "/manifest.json"; }

  // Shards of another job would double or lose elements.
  absl::Status CheckFolder() {
    if (const std::string own = PathOf(job_.rank()); Exists(own)) {
      ASSIGN_OR_RETURN(record_, ShardRecord::Read(own, fingerprint_));
      RETURN_IF_ERROR(record_->CheckDataUnchanged(own));
    }
    if (job_.rank() > 0 || !Exists(folder_)) return absl::OkStatus();
    std::error_code ignored;
    for (const fs::path& entry : fs::directory_iterator(folder_, ignored)) {
      const std::string name = entry.filename();
      if (!name.starts_with("shard-") || name.ends_with(absl::StrFormat("-of-%05d", job_.size()))) continue;
      return FailedPrecondition(folder_, " holds ", name,
                                ", so finish it with that number of ranks, or choose another folder");
    }
    return absl::OkStatus();
  }

  absl::Status CompleteShard(const StreamJob& stream, const Dataset& share) {
    const std::string own = PathOf(job_.rank());
    if (!record_) return WriteShard(stream, share);
    if (record_->version == kShardVersion) {
      if (record_->HasAllFiles(own)) return absl::OkStatus();
      std::error_code ignored;
      fs::remove(ManifestPath(), ignored);
      return WriteShard(stream, share);
    }
    // Version 1 does not say what it was made from, so it is made again, unless its data is gone.
    const absl::Status status = WriteShard(stream, share);
    ASSIGN_OR_RETURN(const std::vector<std::string> files, NpyPaths("", stream.plan().outputs()));
    const auto exists = [&](const std::string& file) { return Exists(Cat(own, "/", file)); };
    return absl::IsNotFound(status) && std::all_of(files.begin(), files.end(), exists) ? absl::OkStatus()
                                                                                       : status;
  }

  // In a draft folder, whose renaming is what makes the shard.
  absl::Status WriteShard(const StreamJob& stream, const Dataset& share) {
    std::error_code ignored;
    // A killed run leaves its draft. Another job that is still writing one fails when it is gone.
    const std::string draft_name = Cat(".draft-", NameOf(job_.rank()));
    for (const fs::path& entry : fs::directory_iterator(folder_, ignored)) {
      if (entry.filename().native().starts_with(draft_name)) fs::remove_all(entry, ignored);
    }
    const std::string draft = Cat(folder_, "/", draft_name, "-", std::random_device()());
    const absl::Cleanup discard = [&] { fs::remove_all(draft, ignored); };
    int64_t done = 0;
    const Stopwatch watch;
    double reported_at = 0;
    const absl::StatusOr<int64_t> elements = stream.Write(share, draft, settings_.run, [&]() -> absl::Status {
      constexpr double kInterval = 0.02;
      ++done;
      if (watch.seconds() < reported_at + kInterval) return absl::OkStatus();
      reported_at = watch.seconds();
      ASSIGN_OR_RETURN(const std::optional<int64_t> sum, job_.Report(done));
      if (sum) Show(*sum);
      return absl::OkStatus();
    });
    RETURN_IF_ERROR(elements.status());
    ShardRecord record{.elements = *elements, .reads = reads_.entries()};
    ASSIGN_OR_RETURN(const std::vector<std::string> files, NpyPaths("", stream.plan().outputs()));
    for (const std::string& file : files) {
      std::error_code error;
      record.file_sizes[file] = fs::file_size(Cat(draft, "/", file), error);
      if (error) return absl::AbortedError(Cat("another job is writing to ", folder_));
    }
    RETURN_IF_ERROR(record.Write(draft, fingerprint_));
    if (record_) fs::remove_all(PathOf(job_.rank()), ignored);
    record_ = std::move(record);
    return files::Rename(draft, PathOf(job_.rank()));
  }

  void Show(int64_t sum) {
    if (progress_) progress_->Advance(sum - shown_);
    shown_ = sum;
  }

  absl::Status WriteManifest(const Plan& plan) const {
    ASSIGN_OR_RETURN(const std::vector<std::string> files, NpyPaths("", plan.outputs()));
    Json manifest = {{"version", kShardVersion},
                     {"job", fingerprint_.current},
                     {"elements", shown_},
                     {"outputs", Json::object()}};
    for (size_t i = 0; i < files.size(); ++i) manifest["outputs"][plan.outputs()[i].name] = files[i];
    std::map<std::string, std::string> versions;
    for (int rank = 0; rank < job_.size(); ++rank) {
      ASSIGN_OR_RETURN(const ShardRecord record, ShardRecord::Read(PathOf(rank), fingerprint_));
      for (const ReadLog::Entry& read : record.reads) {
        if (read.is_portable() && versions.emplace(read.source, read.version).first->second != read.version)
          return FailedPrecondition(read.source, " was not the same for every shard of ", folder_,
                                    "; choose another folder");
      }
      manifest["shards"].push_back({{"folder", NameOf(rank)}, {"elements", record.elements}});
    }
    RETURN_IF_ERROR(
        files::Write(ManifestPath(), manifest.dump(1, ' ', false, Json::error_handler_t::replace) + "\n"));
    return PrintLine(settings_.json ? JsonText({{"elements", shown_}})
                                    : Cat("wrote the outputs for ", shown_, " elements to ", folder_));
  }

  const Job job_;
  const std::string folder_;
  const JobFingerprint fingerprint_;
  const ReadLog& reads_;
  const Settings& settings_;
  std::optional<ShardRecord> record_;  // Of this rank's shard.
  std::optional<Progress> progress_;
  int64_t shown_ = 0;
};

}  // namespace

absl::Status WriteShards(const Job& job, const RunFlags& flags, const std::vector<std::string>& binds,
                         const std::string& pipeline, const std::string& folder, const Settings& settings) {
  const ReadLog reads(kMostSummedBytes);
  ASSIGN_OR_RETURN(const Dataset whole, LoadPipeline(pipeline, /*must_end=*/true, settings));
  std::optional<ReadLog> loaded(std::in_place);
  ASSIGN_OR_RETURN(const StreamJob stream, StreamJob::Prepare(flags, binds, settings));
  JobFingerprint fingerprint(flags, binds, pipeline, settings, *loaded);
  loaded.reset();
  ASSIGN_OR_RETURN(const std::string place, LocalPath(folder));
  return ShardWriter(job, place, std::move(fingerprint), reads, settings).Run(stream, whole);
}

}  // namespace runnel::cli
