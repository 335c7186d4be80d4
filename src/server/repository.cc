#include "server/repository.h"

#include <google/protobuf/util/message_differencer.h>
#include <malloc.h>

#include <set>

#include "runnel/resources.h"
#include "server/json_writer.h"
#include "server/log.h"

namespace runnel::server {
namespace {

absl::Status CheckConfig(const pb::ModelServerConfig& config) {
  if (!config.has_model_config_list()) return Invalid("the config has no model_config_list");
  std::set<std::string_view> names;
  for (const pb::ModelConfig& model : config.model_config_list().config()) {
    const std::string& name = model.name();
    if (name.empty() || !IsUtf8(name) || model.base_path().empty())
      return Invalid("each model needs a name in UTF-8 and a base_path");
    if (!names.insert(name).second) return Invalid("the config lists the model ", name, " twice");
    if (!model.model_platform().empty() && model.model_platform() != "tensorflow")
      return Invalid("model ", name, ": the only model_platform is \"tensorflow\", not \"",
                     model.model_platform(), '"');
    if (const auto& policy = model.model_version_policy();
        policy.has_specific() && policy.specific().versions().empty())
      return Invalid("model ", name, ": its specific policy lists no versions");
  }
  return absl::OkStatus();
}

// Logs an error unless it is the one from last time.
void LogNew(const absl::Status& status, absl::Status& last) {
  if (!status.ok() && status != last) Log(status.message());
  last = status;
}

}  // namespace

absl::Status Repository::Start() {
  const std::lock_guard lock(change_mutex_);
  const absl::Status status = ApplyOperators(settings_.config, Occasion::kStart);
  if (!status.ok()) {
    // Only folders that are empty so far are worth waiting for.
    const auto has_tried = [](const auto& named) {
      pb::GetModelStatusResponse tried;
      return !named.second->has_versions() && named.second->AddStatus({}, tried).ok() &&
             tried.model_version_status_size() > 0;
    };
    if (!absl::IsNotFound(status) || settings_.folder_poll.count() == 0 ||
        std::ranges::any_of(models_, has_tried))
      return status;
    Log(status.message(), "; waiting for it");
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  return absl::OkStatus();
}

absl::Status Repository::Reconfigure(pb::ModelServerConfig config) {
  RUNNEL_RETURN_IF_ERROR(CheckConfig(config));
  const std::lock_guard lock(change_mutex_);
  std::vector<std::string> allowed = settings_.allowed_model_paths;
  for (const pb::ModelConfig& model : operators_config_.model_config_list().config())
    allowed.push_back(model.base_path());
  for (pb::ModelConfig& model : *config.mutable_model_config_list()->mutable_config()) {
    const absl::StatusOr<std::string> path = RealPath(model.base_path());
    const auto holds_it = [&](const std::string& folder) {
      const absl::StatusOr<std::string> real = RealPath(folder);
      return real.ok() && IsWithin(*path, *real);
    };
    if (!path.ok() || std::ranges::none_of(allowed, holds_it))
      return PermissionDenied(model.base_path(),
                              " is outside the server's own base paths and its --allowed_model_paths");
    // One of the operator's own paths stays as it is, so that its versions are known and need not load again.
    if (std::ranges::count(allowed, model.base_path()) == 0) model.set_base_path(*path);
  }
  return Apply(config, Occasion::kNewConfig);
}

absl::Status Repository::ApplyOperators(const pb::ModelServerConfig& config, Occasion occasion) {
  RUNNEL_RETURN_IF_ERROR(CheckConfig(config));
  operators_config_ = config;
  for (const pb::ModelConfig& model : config.model_config_list().config()) {
    if (model.has_logging_config())
      Log("model ", model.name(), ": logging_config is ignored, and no request is recorded");
  }
  return Apply(config, occasion);
}

absl::Status Repository::Apply(const pb::ModelServerConfig& config, Occasion occasion) {
  config_ = config;
  absl::Status status;
  std::set<std::string_view> names;
  for (const pb::ModelConfig& model : config_.model_config_list().config()) {
    names.insert(model.name());
    if (!models_.contains(model.name())) {
      const std::lock_guard lock(models_mutex_);
      models_.emplace(model.name(), std::make_shared<ServedModel>(settings_, stopping_));
    }
    status.Update(models_.at(model.name())->Update(model, occasion, retired_));
  }
  {
    const std::lock_guard lock(models_mutex_);
    std::erase_if(models_, [&](const auto& named) {
      if (names.contains(named.first)) return false;
      named.second->RetireAll(retired_);
      return true;
    });
  }
  FreeRetired();
  if (std::ranges::all_of(models_, [](const auto& named) { return named.second->has_versions(); }))
    has_been_complete_ = true;
  return status;
}

absl::Status Repository::RereadConfig() {
  pb::ModelServerConfig config;
  RUNNEL_RETURN_IF_ERROR(ReadTextProto(settings_.config_file, config));
  if (google::protobuf::util::MessageDifferencer::Equals(config, operators_config_)) return absl::OkStatus();
  return Within(settings_.config_file, ApplyOperators(config, Occasion::kNewConfig));
}

// Here, so that no request pays for it by being a version's last.
void Repository::FreeRetired() {
  if (std::erase_if(retired_, [](const auto& servable) { return servable.use_count() == 1; }) == 0) return;
  settings_.load.session.resources->ReleaseMemory();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void Repository::Watch(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kTick(100);
  Clock::time_point config_read = Clock::now(), folders_read = Clock::now();
  const auto is_due = [](Clock::time_point& last, std::chrono::seconds period) {
    if (period.count() == 0 || Clock::now() < last + period) return false;
    last = Clock::now();
    return true;
  };
  absl::Status config_error, folder_error;
  for (; !stop.stop_requested() && !stopping_; std::this_thread::sleep_for(kTick)) {
    const std::lock_guard lock(change_mutex_);
    if (!settings_.config_file.empty() && is_due(config_read, settings_.config_poll))
      LogNew(Catching([&] { return RereadConfig(); }), config_error);
    if (is_due(folders_read, settings_.folder_poll))
      LogNew(Catching([&] { return Apply(config_, Occasion::kPoll); }), folder_error);
    FreeRetired();
  }
}

std::shared_ptr<const ServedModel> Repository::ModelNamed(const std::string& name) const {
  const std::lock_guard lock(models_mutex_);
  const auto found = models_.find(name);
  return found == models_.end() ? nullptr : found->second;
}

// Clients look for the words of these errors.
absl::StatusOr<std::shared_ptr<Servable>> Repository::Find(const pb::ModelSpec& spec) const {
  if (spec.name().empty()) return Invalid("Missing ModelSpec name");
  if (const std::shared_ptr<const ServedModel> model = ModelNamed(spec.name())) {
    absl::StatusOr<std::shared_ptr<Servable>> servable = model->Find(spec);
    if (!servable.ok() || *servable != nullptr) return servable;
  }
  return NotFound("Servable not found for request: ",
                  spec.has_version() ? Cat("Specific(", spec.name(), ", ", spec.version().value(), ')')
                                     : Cat("Latest(", spec.name(), ')'));
}

absl::StatusOr<pb::GetModelStatusResponse> Repository::StatusOf(const pb::ModelSpec& spec) const {
  if (spec.name().empty()) return Invalid("Missing ModelSpec name");
  pb::GetModelStatusResponse response;
  if (const std::shared_ptr<const ServedModel> model = ModelNamed(spec.name()))
    RUNNEL_RETURN_IF_ERROR(model->AddStatus(spec, response));
  if (response.model_version_status_size() > 0) return response;
  return NotFound("Could not find ",
                  spec.has_version() ? Cat("version ", spec.version().value()) : "any versions", " of model ",
                  spec.name());
}

}  // namespace runnel::server
