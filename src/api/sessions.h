// Where the parts come together: the op set with its front end, and sessions on them.
#pragma once

#include <memory>

#include "executor/session.h"

namespace runnel {

// The built-in ops, and those that the program has registered.
OpRegistry& ProcessOps();

// Device options that are not given come from the environment.
absl::StatusOr<std::shared_ptr<Session>> NewSession(SessionOptions options);

}  // namespace runnel
