#include "cli/shards.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/stream.h"
#include "core/files.h"
#include "core/status.h"
#include "formats/crc32c.h"

namespace runnel::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kManifestVersion = 1;

// Of a file's bytes; of a SavedModel's graph and of the index that has its weights' checksums.
uint32_t Checksum(const std::string& path) {
  std::string bytes;
  for (const char* suffix :
       {"", ".index", "/saved_model.pb", "/saved_model.pbtxt", "/variables/variables.index"}) {
    bytes += FileSystem().Read(path + suffix).value_or("");
  }
  return Crc32c(bytes);
}

// What decides the outputs, but for the data that the pipeline reads.
std::string JobFingerprint(const RunFlags& flags, const std::string& pipeline) {
  const ModelFlags& model = flags.model;
  std::string facts =
      Cat(Checksum(model.path), ' ', Checksum(pipeline), ' ',
          model.checkpoint.empty() ? 0 : Checksum(model.checkpoint), ' ', model.signature, ' ', model.tags);
  for (const auto* list : {&model.feeds, &flags.fetches, &flags.targets, &flags.init.nodes})
    facts += Cat('\n', absl::StrJoin(*list, " "));
  for (const std::string& feed : model.feeds) {
    if (const size_t at = feed.find("=@"); at != std::string::npos)
      facts += Cat(' ', Checksum(feed.substr(at + 2)));
  }
  return absl::StrFormat("%08x", Crc32c(facts));
}

class ShardWriter {
 public:
  ShardWriter(const Job& job, std::string folder, std::string fingerprint, const Settings& settings)
      : job_(job), folder_(std::move(folder)), fingerprint_(std::move(fingerprint)), settings_(settings) {}

  absl::Status Run(const StreamJob& stream, const Dataset& whole) {
    RETURN_IF_ERROR(job_.Agree(CheckFolder(), settings_.run));
    const Dataset share = whole.Share(job_.rank(), job_.size());
    const int64_t total = whole.Cardinality().value_or(kUnknownCardinality);
    if (job_.rank() == 0) progress_.emplace(total, /*is_quiet=*/true, /*is_forwarded=*/!settings_.json);
    if (!FileSystem().Exists(PathOf(job_.rank()))) RETURN_IF_ERROR(WriteShard(stream, share));
    ASSIGN_OR_RETURN(const int64_t elements, ElementsOf(job_.rank()));
    RETURN_IF_ERROR(job_.Finish(
        elements, [&](int64_t sum) { Show(sum); }, settings_.run));
    progress_.reset();
    return job_.rank() == 0 ? WriteManifest(stream.plan()) : absl::OkStatus();
  }

 private:
  std::string NameOf(int rank) const { return absl::StrFormat("shard-%05d-of-%05d", rank, job_.size()); }
  std::string PathOf(int rank) const { return Cat(folder_, "/", NameOf(rank)); }

  // Shards of another job would double or lose elements.
  absl::Status CheckFolder() const {
    if (FileSystem().Exists(PathOf(job_.rank()))) RETURN_IF_ERROR(ElementsOf(job_.rank()).status());
    if (job_.rank() > 0 || !FileSystem().Exists(folder_)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<std::string> names, FileSystem().List(folder_));
    for (const std::string& name : names) {
      if (!name.starts_with("shard-") || name.ends_with(absl::StrFormat("-of-%05d", job_.size()))) continue;
      return FailedPrecondition(folder_, " holds ", name,
                                ", so finish it with that number of ranks, or choose another folder");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> ElementsOf(int rank) const {
    const std::string path = PathOf(rank) + "/shard.json";
    ASSIGN_OR_RETURN(const std::string text, FileSystem().Read(path));
    Json facts = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!facts.is_object() || !facts["elements"].is_number_unsigned()) return DataLoss(path, " is damaged");
    if (facts["version"] != kManifestVersion) return Unimplemented(path, " is from a newer release");
    if (facts["job"] != fingerprint_)
      return FailedPrecondition(path, " is from another model, pipeline or flags; choose another folder");
    return facts["elements"].get<int64_t>();
  }

  // In a draft folder, whose renaming is what makes the shard.
  absl::Status WriteShard(const StreamJob& stream, const Dataset& share) {
    const std::string draft = Cat(folder_, "/.draft-", NameOf(job_.rank()));
    std::error_code ignored;
    fs::remove_all(draft, ignored);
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
    if (!elements.ok()) {
      fs::remove_all(draft, ignored);
      return elements.status();
    }
    const Json facts = {{"version", kManifestVersion}, {"job", fingerprint_}, {"elements", *elements}};
    RETURN_IF_ERROR(FileSystem().Write(draft + "/shard.json", facts.dump() + "\n"));
    return FileSystem().Rename(draft, PathOf(job_.rank()));
  }

  void Show(int64_t sum) {
    if (progress_) progress_->Advance(sum - shown_);
    shown_ = sum;
  }

  absl::Status WriteManifest(const Plan& plan) const {
    ASSIGN_OR_RETURN(const std::vector<std::string> files, OutputFileNames(plan.outputs()));
    Json manifest = {{"version", kManifestVersion},
                     {"job", fingerprint_},
                     {"elements", shown_},
                     {"outputs", Json::object()}};
    for (size_t i = 0; i < files.size(); ++i) manifest["outputs"][plan.outputs()[i].name] = files[i];
    for (int rank = 0; rank < job_.size(); ++rank) {
      ASSIGN_OR_RETURN(const int64_t elements, ElementsOf(rank));
      manifest["shards"].push_back({{"folder", NameOf(rank)}, {"elements", elements}});
    }
    RETURN_IF_ERROR(FileSystem().Write(folder_ + "/manifest.json",
                                       manifest.dump(1, ' ', false, Json::error_handler_t::replace) + "\n"));
    return PrintLine(settings_.json ? Cat(R"({"elements": )", shown_, "}")
                                    : Cat("wrote the outputs for ", shown_, " elements to ", folder_));
  }

  const Job job_;
  const std::string folder_;
  const std::string fingerprint_;
  const Settings& settings_;
  std::optional<Progress> progress_;
  int64_t shown_ = 0;
};

}  // namespace

absl::Status WriteShards(const Job& job, const RunFlags& flags, const std::string& pipeline,
                         const std::string& folder, const Settings& settings) {
  ASSIGN_OR_RETURN(const Dataset whole, LoadPipeline(pipeline, /*must_end=*/true, settings));
  ASSIGN_OR_RETURN(const StreamJob stream, StreamJob::Prepare(flags, settings));
  return ShardWriter(job, folder, JobFingerprint(flags, pipeline), settings).Run(stream, whole);
}

}  // namespace runnel::cli
