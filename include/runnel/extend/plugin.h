// A plugin is a shared library that adds one device, or ops (custom_op.h). It links Runnel's shared library,
// and says
//
//   RUNNEL_PLUGIN("mine", MakeMyDevice);
//
// A session whose device is "mine" looks for it among SessionOptions::plugins, and then for
// librunnel_mine.so beside Runnel's own library. A plugin is never unloaded.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/device.h"
#include "runnel/model.h"

namespace runnel {

// Plugins share C++ types with Runnel, so each release has its own number and refuses any other.
inline constexpr int kPluginVersion = 2;

struct Plugin {
  int version;  // Always first, so that any release can read it.
  const char* device;
  // Called for each session. SessionOptions::device is the device's name, with anything after a colon left
  // for the device to read. If it names another, the device is only being listed, and should claim no
  // hardware.
  absl::StatusOr<std::unique_ptr<Device>> (*make)(const SessionOptions& options);
};

#define RUNNEL_PLUGIN(device, make) \
  extern "C" RUNNEL_API const ::runnel::Plugin runnel_plugin = {::runnel::kPluginVersion, device, make}

// What a device did with one part of a graph.
struct Placement {
  std::string node;  // The model's node, or the first of a cluster's.
  bool on_device = false;
  std::string detail;         // What the cluster is, or why the node stays on the host.
  std::string code;           // The cluster in the device's own language, once its shapes are known.
  int64_t memory_bytes = -1;  // What it needs on one chip, if it was compiled ahead of time.
  std::string file;           // Where that executable was written.
};

// A device that can account for its choices, as `runnel show` and `runnel compile` print them.
class RUNNEL_API ReportingDevice : public Device {
 public:
  virtual std::vector<Placement> Placements() const = 0;
};

// The choices so far of the device of a plan's model: Plan::Explain and runs add to them. None unless it is a
// ReportingDevice.
RUNNEL_API std::vector<Placement> PlacementsOf(const Plan& plan);

// The graph that Plan::Explain prints, in which what a device took is a Cluster node; or the graph after
// `last_pass`, which is one of those in docs/architecture.md.
RUNNEL_API absl::StatusOr<std::shared_ptr<const Graph>> PlacedGraphOf(const Plan& plan,
                                                                      std::span<const Shape> shapes = {},
                                                                      const RunOptions& options = {},
                                                                      std::string_view last_pass = {});

}  // namespace runnel
