#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/environment.h"
#include "executor/compile.h"
#include "runnel/extend/device.h"
#include "runnel/options.h"

namespace runnel {

// The state, threads and devices that a model's plans share. Thread-safe.
class Session {
 public:
  // It has those ops, which must outlive it, and those of its plugins.
  static absl::StatusOr<std::shared_ptr<Session>> Create(SessionOptions options, const OpRegistry& ops);
  ~Session();

  Environment& environment() { return *environment_; }
  // In the order in which they are offered a graph.
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }

  // Runs the passes, or those up to `last_pass`. The result holds only for the present epoch of the state.
  absl::StatusOr<GraphPtr> Place(GraphPtr graph, Context& context, std::string_view last_pass = {}) const;

 private:
  Session();
  absl::StatusOr<GraphPtr> RunPassesOn(GraphPtr graph, CompileOptions options, Context& context) const;

  std::unique_ptr<OpRegistry> ops_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::unique_ptr<Environment> environment_;  // After the devices, as its state holds their kernels.
};

}  // namespace runnel
