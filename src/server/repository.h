// The models that are served, kept in step with the config and the folders.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "server/served_model.h"

namespace runnel::server {

// Thread-safe.
class Repository {
 public:
  // Setting `stopping` cancels a load.
  Repository(const Settings& settings, const std::atomic<bool>& stopping)
      : settings_(settings), stopping_(stopping) {}

  // Loads the operator's models, and then watches for changes. A folder with no versions yet is no error.
  absl::Status Start();
  // For a config from a client, which may name only the folders that the operator has.
  absl::Status Reconfigure(pb::ModelServerConfig config);

  // The version stays loaded while the result lives.
  absl::StatusOr<std::shared_ptr<Servable>> Find(const pb::ModelSpec& spec) const;
  absl::StatusOr<pb::GetModelStatusResponse> StatusOf(const pb::ModelSpec& spec) const;
  // From when each model first has a version. One that is added later does not take the others out of
  // service.
  bool is_ready() const { return has_been_complete_ && !stopping_; }

 private:
  std::shared_ptr<const ServedModel> ModelNamed(const std::string& name) const;
  // These need change_mutex_.
  absl::Status Apply(const pb::ModelServerConfig& config, Occasion occasion);
  absl::Status ApplyOperators(const pb::ModelServerConfig& config, Occasion occasion);
  absl::Status RereadConfig();
  void FreeRetired();

  void Watch(const std::stop_token& stop);

  const Settings& settings_;
  const std::atomic<bool>& stopping_;

  std::mutex change_mutex_;
  pb::ModelServerConfig config_;
  pb::ModelServerConfig operators_config_;
  Servables retired_;

  mutable std::mutex models_mutex_;  // Writers hold both.
  std::map<std::string, std::shared_ptr<ServedModel>> models_;

  std::atomic<bool> has_been_complete_ = false;
  std::jthread watcher_;
};

}  // namespace runnel::server
