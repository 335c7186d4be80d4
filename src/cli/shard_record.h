// shard.json, which says what a finished shard was made from. docs/distributed.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/model_flags.h"
#include "runnel/files.h"

namespace runnel::cli {

inline constexpr int kShardVersion = 2;

// What decides a job's outputs, but for the data that it reads as it runs.
struct JobFingerprint {
  // `loaded` is all that loading the model and its feeds has read.
  JobFingerprint(const RunFlags& flags, const std::vector<std::string>& binds, const std::string& pipeline,
                 const Settings& settings, const ReadLog& loaded);

  std::string current;
  std::string of_version_1;  // It misses assets, and some weights and feeds.
};

struct ShardRecord {
  // A record of another job is FAILED_PRECONDITION.
  static absl::StatusOr<ShardRecord> Read(const std::string& folder, const JobFingerprint& job);
  absl::Status Write(const std::string& folder, const JobFingerprint& job) const;

  // FAILED_PRECONDITION if the shard would now be made from other data. Data that is gone cannot be mixed in.
  absl::Status CheckDataUnchanged(const std::string& folder) const;
  bool HasAllFiles(const std::string& folder) const;

  int version = kShardVersion;
  int64_t elements = 0;
  // These two are from version 2 on.
  std::map<std::string, uint64_t> file_sizes = {};
  std::vector<ReadLog::Entry> reads = {};
};

}  // namespace runnel::cli
