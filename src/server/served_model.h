// The versions of one model, and how new ones take over.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/model_folder.h"
#include "server/servable.h"

namespace runnel::server {

using Servables = std::vector<std::shared_ptr<Servable>>;

// Why the folders are being read.
enum class Occasion : uint8_t { kStart, kNewConfig, kPoll };

// Any thread may call the const methods, while one at a time calls the others.
class ServedModel {
 public:
  ServedModel(const Settings& settings, const std::atomic<bool>& stopping)
      : settings_(settings), stopping_(stopping) {}

  // Loads the versions that the config wants, beside the running ones, and then changes over to them and to
  // the labels in one step. A version stays until what replaces it works, and then goes to `retired`.
  absl::Status Update(const pb::ModelConfig& config, Occasion occasion, Servables& retired);
  void RetireAll(Servables& retired);

  // Null when that version is not available.
  absl::StatusOr<std::shared_ptr<Servable>> Find(const pb::ModelSpec& spec) const;
  // Of the version that the spec names, or else of each, the newest first.
  absl::Status AddStatus(const pb::ModelSpec& spec, pb::GetModelStatusResponse& response) const;
  bool has_versions() const;

 private:
  using Versions = std::map<int64_t, std::shared_ptr<Servable>, std::greater<>>;
  // The last try at a version.
  struct Attempt {
    size_t stamp = 0;
    pb::ModelVersionStatus::State state = pb::ModelVersionStatus::START;
    absl::Status error;
    int failures = 0;
    Clock::time_point next_try;
  };

  // Puts the version in `next`: newly loaded, or else as it is running, if it is.
  absl::Status Obtain(const std::string& name, int64_t number, const std::string& folder, Occasion occasion,
                      Versions& next);
  absl::StatusOr<std::shared_ptr<Servable>> Load(const std::string& name, int64_t number,
                                                 const std::string& folder, Occasion occasion) const;
  absl::Status ObtainWanted(const pb::ModelConfig& config, Occasion occasion, Versions& next);
  void Record(int64_t number, const Attempt& attempt);
  void Publish(Versions next, std::map<std::string, int64_t> labels, Servables& retired);
  absl::StatusOr<std::optional<int64_t>> NumberOf(const pb::ModelSpec& spec) const;

  const Settings& settings_;
  const std::atomic<bool>& stopping_;
  mutable std::mutex mutex_;  // Held to write the rest, and by the const methods.
  Versions versions_;
  std::map<std::string, int64_t> labels_;
  std::map<int64_t, Attempt, std::greater<>> attempts_;
};

}  // namespace runnel::server
