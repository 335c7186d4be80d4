// Errors while a graph is built. They are exceptions, so that lowerings and gradients read as plain formulas;
// BuildGraph turns them into statuses, and kernels never throw them.
#pragma once

#include <exception>
#include <utility>

#include "absl/status/statusor.h"
#include "core/status.h"

namespace runnel {

class BuildError : public std::exception {
 public:
  explicit BuildError(absl::Status status) : status_(std::move(status)) {}
  const absl::Status& status() const { return status_; }
  const char* what() const noexcept override { return "a graph could not be built"; }

 private:
  absl::Status status_;
};

[[noreturn]] void Throw(absl::Status status);

// Throws INVALID_ARGUMENT with that message unless the condition holds.
template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) Throw(Invalid(message...));
}

inline void OrThrow(const absl::Status& status) {
  if (!status.ok()) Throw(status);
}

template <class T>
T OrThrow(absl::StatusOr<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

}  // namespace runnel
