// What the public Plan is a handle to.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/status.h"
#include "executor/callable.h"
#include "runnel/model.h"

namespace runnel {

class Plan::Impl {
 public:
  // `recipe` computes the outputs from the inputs.
  Impl(std::shared_ptr<Session> shared, std::vector<TensorInfo> takes, std::vector<TensorInfo> gives,
       Recipe recipe)
      : session(std::move(shared)),
        inputs(std::move(takes)),
        outputs(std::move(gives)),
        callable(session, std::move(recipe)) {}

  const std::shared_ptr<Session> session;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> outputs;
  const Callable callable;

  // Of a training step.
  bool is_distributed = false;
  std::vector<std::string> trained;  // The variables' names.

  // What CompileVjp gives, kept so that pullbacks through this plan share one.
  mutable std::once_flag vjp_once;
  mutable std::shared_ptr<const Impl> vjp;
};

}  // namespace runnel
