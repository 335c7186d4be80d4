#include "cli/shard_record.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/status.h"
#include "runnel/files.h"

namespace runnel::cli {
namespace {

std::string RecordPath(const std::string& folder) { return folder + "/shard.json"; }

// Of a file's bytes; of a SavedModel's graph and of the index that has its weights' checksums.
uint32_t ChecksumOfPath(const std::string& path) {
  std::string bytes;
  for (const char* suffix :
       {"", ".index", "/saved_model.pb", "/saved_model.pbtxt", "/variables/variables.index"}) {
    bytes += files::Read(path + suffix).value_or("");
  }
  return files::Checksum(bytes);
}

}  // namespace

JobFingerprint::JobFingerprint(const RunFlags& flags, const std::vector<std::string>& binds,
                               const std::string& pipeline, const Settings& settings, const ReadLog& loaded) {
  const std::vector<ReadLog::Entry> files = loaded.entries();
  const ModelFlags& model = flags.model;
  std::string facts = Cat(ChecksumOfPath(model.path), ' ', ChecksumOfPath(pipeline), ' ',
                          model.checkpoint.empty() ? 0 : ChecksumOfPath(model.checkpoint), ' ',
                          model.signature, ' ', model.tags);
  for (const auto* list : {&model.feeds, &flags.fetches, &flags.targets, &flags.init.nodes})
    facts += Cat('\n', absl::StrJoin(*list, " "));
  for (const std::string& feed : model.feeds) {
    if (const size_t at = feed.find("=@"); at != std::string::npos)
      facts += Cat(' ', ChecksumOfPath(feed.substr(at + 2)));
  }
  of_version_1 = absl::StrFormat("%08x", files::Checksum(facts));
  facts += Cat('\n', absl::StrJoin(binds, " "), '\n', static_cast<int>(settings.session.precision));
  for (const ReadLog::Entry& file : files) facts += Cat('\n', file.version);
  current = absl::StrFormat("%08x", files::Checksum(facts));
}

absl::StatusOr<ShardRecord> ShardRecord::Read(const std::string& folder, const JobFingerprint& job) {
  const std::string path = RecordPath(folder);
  ASSIGN_OR_RETURN(const std::string text, files::Read(path));
  try {
    const nlohmann::json facts = nlohmann::json::parse(text);
    ShardRecord record{facts.at("version")};
    if (record.version > kShardVersion) return Unimplemented(path, " is from a newer release");
    if (facts.at("job") != (record.version == 1 ? job.of_version_1 : job.current))
      return FailedPrecondition(path, " is from another model, pipeline or flags; choose another folder");
    record.elements = facts.at("elements");
    if (record.version == 1) return record;
    record.file_sizes = facts.at("files");
    for (const auto& read : facts.at("reads").items()) record.reads.push_back({read.key(), read.value()});
    return record;
  } catch (const nlohmann::json::exception&) {
    return DataLoss(path, " is damaged");
  }
}

absl::Status ShardRecord::Write(const std::string& folder, const JobFingerprint& job) const {
  nlohmann::json facts = {{"version", version},
                          {"job", job.current},
                          {"elements", elements},
                          {"files", file_sizes},
                          {"reads", nlohmann::json::object()}};
  for (const ReadLog::Entry& read : reads) facts["reads"][read.source] = read.version;
  return files::Write(RecordPath(folder), facts.dump() + "\n");
}

absl::Status ShardRecord::CheckDataUnchanged(const std::string& folder) const {
  for (const ReadLog::Entry& read : reads) {
    if (const std::string now = ReadLog::CurrentVersion(read); !now.empty() && now != read.version)
      return FailedPrecondition(read.source, " has changed since ", folder,
                                " was written; choose another folder");
  }
  return absl::OkStatus();
}

bool ShardRecord::HasAllFiles(const std::string& folder) const {
  return std::all_of(file_sizes.begin(), file_sizes.end(), [&](const auto& file) {
    std::error_code ignored;
    return std::filesystem::file_size(Cat(folder, "/", file.first), ignored) == file.second;
  });
}

}  // namespace runnel::cli
