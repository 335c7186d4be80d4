#include "server/served_model.h"

#include <set>
#include <thread>

#include "server/log.h"
#include "server/prediction.h"
#include "server/yielding.h"

namespace runnel::server {

absl::StatusOr<std::shared_ptr<Servable>> ServedModel::Load(const std::string& name, int64_t number,
                                                            const std::string& folder,
                                                            Occasion occasion) const {
  const auto load = [&](const RunOptions& options) {
    return Catching([&]() -> Loaded {
      RUNNEL_ASSIGN_OR_RETURN(auto servable, Servable::Load(name, number, folder, settings_, options));
      if (settings_.warm_up) RUNNEL_RETURN_IF_ERROR(WarmUp(*servable, folder, options));
      return servable;
    });
  };
  return occasion == Occasion::kStart ? load({.cancel = &stopping_}) : LoadYielding(stopping_, load);
}

void ServedModel::Record(int64_t number, const Attempt& attempt) {
  const std::lock_guard lock(mutex_);
  attempts_[number] = attempt;
}

absl::Status ServedModel::Obtain(const std::string& name, int64_t number, const std::string& folder,
                                 Occasion occasion, Versions& next) {
  // A cut-off vocabulary would load, so files that nobody has announced must first stay the same for a while.
  constexpr std::chrono::milliseconds kSettlingTime(500);
  if (const auto running = versions_.find(number); running != versions_.end()) next.insert(*running);
  Attempt attempt{.stamp = StampOf(folder), .state = pb::ModelVersionStatus::LOADING};
  if (const auto last = attempts_.find(number);
      last != attempts_.end() && last->second.stamp == attempt.stamp) {
    const Attempt& before = last->second;
    if (before.error.ok() && next.contains(number)) return absl::OkStatus();
    const bool is_due = (settings_.load_retries < 0 || before.failures <= settings_.load_retries) &&
                        Clock::now() >= before.next_try;
    if (!before.error.ok() && occasion == Occasion::kPoll && !is_due) return before.error;
    attempt.failures = before.failures;
  }
  Record(number, attempt);
  if (occasion == Occasion::kPoll) std::this_thread::sleep_for(kSettlingTime);
  const absl::Status changing = absl::UnavailableError(Cat(folder, " is still being written"));
  Loaded loaded = StampOf(folder) == attempt.stamp ? Load(name, number, folder, occasion) : changing;
  if (loaded.ok() && StampOf(folder) != attempt.stamp) loaded = changing;
  if (loaded.ok()) {
    next[number] = *std::move(loaded);
    return absl::OkStatus();
  }
  Log("version ", number, " of ", name, " did not load: ", loaded.status().message());
  Record(number, {attempt.stamp, pb::ModelVersionStatus::END, loaded.status(), attempt.failures + 1,
                  Clock::now() + settings_.retry_interval});
  return loaded.status();
}

absl::Status ServedModel::ObtainWanted(const pb::ModelConfig& config, Occasion occasion, Versions& next) {
  RUNNEL_ASSIGN_OR_RETURN(const VersionFolders folders, ListVersions(config.base_path()));
  const auto& policy = config.model_version_policy();
  absl::Status status;
  if (policy.has_specific()) {
    for (const int64_t number :
         std::set(policy.specific().versions().begin(), policy.specific().versions().end())) {
      const auto found = folders.find(number);
      status.Update(found == folders.end() ? NotFound(config.base_path(), " has no version ", number)
                                           : Obtain(config.name(), number, found->second, occasion, next));
    }
    return status;
  }
  // The newest that work.
  const size_t wanted = policy.has_all() ? folders.size() : std::max(policy.latest().num_versions(), 1U);
  for (const auto& [number, folder] : folders) {
    if (next.size() < wanted && !stopping_)
      status.Update(Obtain(config.name(), number, folder, occasion, next));
  }
  return next.empty() || (occasion == Occasion::kNewConfig && !status.ok()) ? status : absl::OkStatus();
}

absl::Status ServedModel::Update(const pb::ModelConfig& config, Occasion occasion, Servables& retired) {
  Versions next;
  absl::Status status = ObtainWanted(config, occasion, next);
  if (next.empty() || (!status.ok() && config.model_version_policy().has_specific()))
    next.insert(versions_.begin(), versions_.end());

  std::map<std::string, int64_t> labels;
  for (const auto& [label, wanted] : config.version_labels()) {
    const auto keep = [&](int64_t number) {
      if (const auto running = versions_.find(number); running != versions_.end()) next.insert(*running);
      return next.contains(number);
    };
    const auto old = labels_.find(label);
    if (keep(wanted) ||
        (settings_.allow_unavailable_labels && (old == labels_.end() || old->second == wanted))) {
      labels[label] = wanted;
      continue;
    }
    status.Update(
        FailedPrecondition("the label ", label, " names version ", wanted, ", which is not available"));
    if (old != labels_.end() && keep(old->second)) labels.insert(*old);
  }
  for (const auto& [number, servable] : next) {
    if (const auto old = versions_.find(number); old == versions_.end() || old->second != servable)
      Log("version ", number, " of ", config.name(), " is available");
  }
  Publish(std::move(next), std::move(labels), retired);
  return Within(Cat("model ", config.name()), status);
}

void ServedModel::RetireAll(Servables& retired) { Publish({}, {}, retired); }

void ServedModel::Publish(Versions next, std::map<std::string, int64_t> labels, Servables& retired) {
  const std::lock_guard lock(mutex_);
  for (const auto& [number, servable] : versions_) {
    if (const auto kept = next.find(number); kept == next.end() || kept->second != servable)
      retired.push_back(servable);
  }
  versions_ = std::move(next);
  labels_ = std::move(labels);
  constexpr int kEndedToRemember = 16;
  int ended = 0;
  for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
    const bool has_ended = !versions_.contains(attempt->first);
    attempt->second.state = has_ended ? pb::ModelVersionStatus::END : pb::ModelVersionStatus::AVAILABLE;
    // A failure stays, or else each poll would try it again.
    const bool is_forgotten = has_ended && attempt->second.error.ok() && ++ended > kEndedToRemember;
    attempt = is_forgotten ? attempts_.erase(attempt) : std::next(attempt);
  }
}

absl::StatusOr<std::optional<int64_t>> ServedModel::NumberOf(const pb::ModelSpec& spec) const {
  if (spec.has_version()) return spec.version().value();
  if (!spec.has_version_label()) return std::nullopt;
  const auto found = labels_.find(spec.version_label());
  if (found == labels_.end()) return Invalid("Unrecognized servable version label: ", spec.version_label());
  return found->second;
}

absl::StatusOr<std::shared_ptr<Servable>> ServedModel::Find(const pb::ModelSpec& spec) const {
  const std::lock_guard lock(mutex_);
  RUNNEL_ASSIGN_OR_RETURN(const std::optional<int64_t> number, NumberOf(spec));
  const auto found = number ? versions_.find(*number) : versions_.begin();
  return found == versions_.end() ? nullptr : found->second;
}

absl::Status ServedModel::AddStatus(const pb::ModelSpec& spec, pb::GetModelStatusResponse& response) const {
  const std::lock_guard lock(mutex_);
  RUNNEL_ASSIGN_OR_RETURN(const std::optional<int64_t> only, NumberOf(spec));
  for (const auto& [number, attempt] : attempts_) {
    if (only.value_or(number) != number) continue;
    pb::ModelVersionStatus& version = *response.add_model_version_status();
    version.set_version(number);
    version.set_state(versions_.contains(number) ? pb::ModelVersionStatus::AVAILABLE : attempt.state);
    version.mutable_status()->set_error_code(static_cast<int>(attempt.error.code()));
    version.mutable_status()->set_error_message(MessageOf(attempt.error));
  }
  return absl::OkStatus();
}

bool ServedModel::has_versions() const {
  const std::lock_guard lock(mutex_);
  return !versions_.empty();
}

}  // namespace runnel::server
