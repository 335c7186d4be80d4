// Finding and loading the shared libraries that add devices.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/extend/device.h"
#include "runnel/options.h"

namespace runnel {

class OpRegistry;
struct HostDef;

// Where Runnel's library, and so its own plugins, lie. It ends in a slash.
std::string LibraryFolder();

// The device that the options name, or null if that is the CPU. Every plugin that they list must load.
absl::StatusOr<std::unique_ptr<Device>> MakeChosenDevice(const SessionOptions& options);

// Adds the ops of the plugins that the options list.
absl::Status AddPluginOps(const SessionOptions& options, OpRegistry& ops);
// False unless a plugin is registering its ops on this thread.
bool AddToLoadingPlugin(const HostDef& def);

// For listing: the devices of the options' plugins and of those installed, but for the chosen one.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> MakeOtherDevices(const SessionOptions& options);

}  // namespace runnel
