// Making and passing on errors.
#pragma once

#include "runnel/extend/status.h"

#define RETURN_IF_ERROR RUNNEL_RETURN_IF_ERROR
#define ASSIGN_OR_RETURN RUNNEL_ASSIGN_OR_RETURN

namespace runnel {

// Names the node that failed, as "name (op): cause", unless a node further in is already named.
absl::Status AtNode(std::string_view name, std::string_view op, const absl::Status& status);

// Code that builds a graph throws StatusError, so that lowerings and gradients read as plain formulas.
// Kernels return statuses instead.
[[noreturn]] RUNNEL_API void Throw(absl::Status status);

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
