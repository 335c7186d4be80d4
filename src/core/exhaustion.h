// Running out of memory where no status can be returned: in containers, and while copying strings.
#pragma once

#include <new>
#include <stdexcept>
#include <utility>

#include "core/status.h"

namespace runnel {

struct OverBudget : std::bad_alloc {
  explicit OverBudget(absl::Status refusal) : status(std::move(refusal)) {}
  absl::Status status;
};

// Made beforehand, since there may be no memory for it when it is needed.
inline const absl::Status& kOutOfMemory =
    *new absl::Status(absl::ResourceExhaustedError("the process ran out of memory"));

// What `body` returns, or RESOURCE_EXHAUSTED.
template <class Body>
auto CatchingBadAlloc(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const OverBudget& error) {
    return error.status;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::length_error&) {
    return Exhausted("a list is too long for any memory");
  }
}

}  // namespace runnel
