#include "core/state.h"

namespace runnel {

Handle State::Lookup(std::string_view kind, const std::string& name, FunctionRef<Handle()> create) {
  std::lock_guard lock(mutex_);
  std::map<std::string, Handle>& named = objects_[kind];
  const auto found = named.find(name);
  return found != named.end() ? found->second : named.emplace(name, create()).first->second;
}

Handle State::Find(std::string_view kind, const std::string& name) const {
  std::lock_guard lock(mutex_);
  const auto named = objects_.find(kind);
  if (named == objects_.end()) return nullptr;
  const auto found = named->second.find(name);
  return found == named->second.end() ? nullptr : found->second;
}

std::vector<std::pair<std::string, Handle>> State::List(std::string_view kind) const {
  std::lock_guard lock(mutex_);
  const auto found = objects_.find(kind);
  if (found == objects_.end()) return {};
  return {found->second.begin(), found->second.end()};
}

// Destructors may be slow or use the State, so both of these run them after unlocking.
void State::Erase(std::string_view kind, const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto doomed = objects_[kind].extract(name);
  lock.unlock();
}

void State::Clear() {
  std::unique_lock lock(mutex_);
  const auto doomed = std::exchange(objects_, {});
  lock.unlock();
}

}  // namespace runnel
