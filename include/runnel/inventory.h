// What this build of Runnel can run, and on what.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/options.h"

namespace runnel {

struct OpInfo {
  std::string name;  // TensorFlow's.
  bool has_gradient = false;
  std::vector<std::string> devices;  // Those that take it, for some dtypes and attributes at least.
};

struct DeviceInfo {
  std::string name;         // As SessionOptions::device spells it.
  std::string description;  // One line on the hardware found.
};

// From "float32", "bf16", "int8" or "int4".
RUNNEL_API absl::StatusOr<Precision> PrecisionNamed(std::string_view name);

// The ops, sorted by name, and the devices of a session with these options, its plugins' included.
RUNNEL_API absl::StatusOr<std::vector<OpInfo>> ListOps(const SessionOptions& options = {});
RUNNEL_API absl::StatusOr<std::vector<DeviceInfo>> ListDevices(const SessionOptions& options = {});

}  // namespace runnel
