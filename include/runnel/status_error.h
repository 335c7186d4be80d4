#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "runnel/export.h"

namespace runnel {

// The one exception that Runnel throws: from a formula, which has no place to return a status. The call that
// runs or traces the formula catches it and returns its status. Outside such a call it reaches you.
class RUNNEL_API StatusError : public std::runtime_error {
 public:
  explicit StatusError(absl::Status status)
      : std::runtime_error(std::string(status.message())), status_(std::move(status)) {}
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

}  // namespace runnel
