#include "executor/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "core/files.h"
#include "core/status.h"
#include "graph/registry.h"
#include "runnel/extend/custom_op.h"
#include "runnel/extend/plugin.h"

namespace runnel {
namespace {

struct Plugins {
  std::vector<const Plugin*> devices;
  std::vector<const HostDef*> ops;
};

// While a plugin's function registers its ops.
thread_local std::vector<const HostDef*>* loading_ops = nullptr;

std::string_view ChosenName(const SessionOptions& options) {
  return std::string_view(options.device).substr(0, options.device.find(':'));
}

const Plugin* Find(const Plugins& plugins, std::string_view device) {
  const auto found = std::find_if(plugins.devices.begin(), plugins.devices.end(),
                                  [&](const Plugin* plugin) { return plugin->device == device; });
  return found == plugins.devices.end() ? nullptr : *found;
}

absl::Status CheckVersion(const std::string& path, int version) {
  if (version == kPluginVersion) return absl::OkStatus();
  return FailedPrecondition("the plugin ", path, " was built for plugin version ", version,
                            " and this Runnel has version ", kPluginVersion, "; rebuild it");
}

// The plugin's function is called once in a process, and its ops are kept for every session that lists it.
absl::Status AddOpsOf(const OpPlugin& plugin, std::vector<const HostDef*>& ops) {
  struct Outcome {
    absl::Status status;
    std::vector<const HostDef*> ops;
  };
  static std::mutex mutex;
  static auto& outcomes = *new std::map<const OpPlugin*, Outcome>;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = outcomes.try_emplace(&plugin);
  Outcome& outcome = entry->second;
  if (is_new) {
    loading_ops = &outcome.ops;
    const absl::Cleanup loaded = [] { loading_ops = nullptr; };
    outcome.status = plugin.register_ops();
  }
  ops.insert(ops.end(), outcome.ops.begin(), outcome.ops.end());
  return outcome.status;
}

absl::Status Load(const std::string& path, Plugins& plugins) {
  // dlopen looks for a bare name on the system's paths only.
  const bool is_here = path.find('/') == std::string::npos && FileSystem().Exists(path);
  void* library = dlopen((is_here ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return NotFound("cannot load the plugin ", path, ": ", dlerror());
  const auto* device = static_cast<const Plugin*>(dlsym(library, "runnel_plugin"));
  const auto* ops = static_cast<const OpPlugin*>(dlsym(library, "runnel_op_plugin"));
  if (device == nullptr && ops == nullptr) {
    return Invalid(path, " is not a Runnel plugin: it has no RUNNEL_PLUGIN or RUNNEL_OP_PLUGIN");
  }
  RETURN_IF_ERROR(CheckVersion(path, device != nullptr ? device->version : ops->version));
  if (device != nullptr) plugins.devices.push_back(device);
  return ops == nullptr ? absl::OkStatus() : Within(path, AddOpsOf(*ops, plugins.ops));
}

absl::StatusOr<Plugins> LoadListed(const SessionOptions& options) {
  Plugins plugins;
  for (const std::string& path : options.plugins) RETURN_IF_ERROR(Load(path, plugins));
  return plugins;
}

// The plugins beside this library, by the device that each file's name promises.
std::vector<std::pair<std::string, std::string>> Installed() {
  constexpr std::string_view kPrefix = "librunnel_";
  constexpr std::string_view kSuffix = ".so";
  const std::string folder = LibraryFolder();
  std::vector<std::pair<std::string, std::string>> installed;
  for (const std::string& name : FileSystem().List(folder).value_or(std::vector<std::string>())) {
    if (!name.starts_with(kPrefix) || !name.ends_with(kSuffix)) continue;
    installed.emplace_back(name.substr(kPrefix.size(), name.size() - kPrefix.size() - kSuffix.size()),
                           folder + name);
  }
  return installed;
}

}  // namespace

std::string LibraryFolder() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&LibraryFolder), &self) == 0) return "";
  const std::string_view library = self.dli_fname;
  return std::string(library.substr(0, library.rfind('/') + 1));
}

absl::StatusOr<std::unique_ptr<Device>> MakeChosenDevice(const SessionOptions& options) {
  ASSIGN_OR_RETURN(const Plugins listed, LoadListed(options));
  if (options.device == "cpu") return std::unique_ptr<Device>();
  if (const Plugin* plugin = Find(listed, ChosenName(options))) return plugin->make(options);
  std::string known = "cpu";
  for (const Plugin* plugin : listed.devices) known += Cat(", ", plugin->device);
  for (const auto& [device, path] : Installed()) {
    known += Cat(", ", device);
    if (device != ChosenName(options)) continue;
    Plugins loaded;
    RETURN_IF_ERROR(Load(path, loaded));
    if (!loaded.devices.empty()) return loaded.devices.front()->make(options);
  }
  return NotFound("there is no device ", options.device, " among: ", known, "; a plugin adds one");
}

absl::StatusOr<std::vector<std::unique_ptr<Device>>> MakeOtherDevices(const SessionOptions& options) {
  ASSIGN_OR_RETURN(Plugins plugins, LoadListed(options));
  for (const auto& [device, path] : Installed()) {
    if (Find(plugins, device) != nullptr) continue;
    RETURN_IF_ERROR(Load(path, plugins));
  }
  std::vector<std::unique_ptr<Device>> devices;
  for (const Plugin* plugin : plugins.devices) {
    if (plugin->device == ChosenName(options)) continue;
    ASSIGN_OR_RETURN(devices.emplace_back(), plugin->make(options));
  }
  return devices;
}

absl::Status AddPluginOps(const SessionOptions& options, OpRegistry& ops) {
  ASSIGN_OR_RETURN(const Plugins listed, LoadListed(options));
  for (const HostDef* def : listed.ops) {
    if (ops.FindHost(def->name) == nullptr) ops.AddCustom(*def);
  }
  return absl::OkStatus();
}

bool AddToLoadingPlugin(const HostDef& def) {
  if (loading_ops != nullptr) loading_ops->push_back(&def);
  return loading_ops != nullptr;
}

}  // namespace runnel
