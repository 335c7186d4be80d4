// What a session remembers between runs: variables, tables, iterators and random counters.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/object.h"
#include "runnel/extend/function_ref.h"

namespace runnel {

// Thread-safe. Each kind of object has its own space of names.
class State {
 public:
  // The T of that name, which `create` makes on first use. `create` must not use this State.
  template <class T, class Create>
  std::shared_ptr<T> FindOrCreate(const std::string& name, const Create& create) {
    return std::static_pointer_cast<T>(Lookup(T::kKind, name, [&]() -> Handle { return create(); }));
  }
  template <class T>
  std::shared_ptr<T> Find(const std::string& name) const {  // Null if there is none.
    return std::static_pointer_cast<T>(Find(T::kKind, name));
  }
  // Every T, sorted by name.
  std::vector<std::pair<std::string, Handle>> List(std::string_view kind) const;
  void Erase(std::string_view kind, const std::string& name);
  void Clear();

  // Goes up whenever something that plans were built on stops being true. A plan from before is rebuilt.
  int64_t epoch() const { return epoch_->load(std::memory_order_acquire); }
  const std::shared_ptr<std::atomic<int64_t>>& epoch_counter() const { return epoch_; }

 private:
  Handle Find(std::string_view kind, const std::string& name) const;
  Handle Lookup(std::string_view kind, const std::string& name, FunctionRef<Handle()> create);

  mutable std::mutex mutex_;
  std::map<std::string_view, std::map<std::string, Handle>> objects_;
  std::shared_ptr<std::atomic<int64_t>> epoch_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace runnel
