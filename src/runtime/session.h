#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/environment.h"
#include "runnel/extend/device.h"
#include "runnel/options.h"

namespace runnel {

// The state, threads and devices that a model's plans share. Thread-safe.
class Session {
 public:
  RUNNEL_API static absl::StatusOr<std::shared_ptr<Session>> Create(SessionOptions options);
  ~Session();

  Environment& environment() { return *environment_; }
  // In the order in which they are offered a graph.
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }

  // Optimises a graph and gives its parts to the devices. Each cluster becomes a node whose op is "Cluster",
  // with the attributes "device" and "label".
  absl::StatusOr<std::shared_ptr<const Graph>> Place(const Graph& graph, Context& context) const;

 private:
  Session() = default;

  std::vector<std::unique_ptr<Device>> devices_;
  std::unique_ptr<Environment> environment_;  // After the devices, as its state holds their kernels.
};

}  // namespace runnel
