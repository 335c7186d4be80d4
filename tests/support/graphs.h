// Running graphs of core ops in tests. The rest of what tests use is public, in runnel/testing.h.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <vector>

#include "executor/session.h"
#include "graph/core_ops.h"
#include "runnel/testing.h"

namespace runnel {

std::shared_ptr<Session> MakeSession(SessionOptions options = {});

// In a new session.
absl::StatusOr<std::vector<Tensor>> RunRecipe(const Recipe& recipe, const std::vector<Tensor>& args,
                                              SessionOptions options = {});

}  // namespace runnel
