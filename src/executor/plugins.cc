#include "executor/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "api/plan_impl.h"
#include "core/files.h"
#include "core/status.h"
#include "runnel/extend/custom_op.h"
#include "runnel/extend/plugin.h"

namespace runnel {
namespace {

using Plugins = std::vector<const Plugin*>;

std::string_view ChosenName(const SessionOptions& options) {
  return std::string_view(options.device).substr(0, options.device.find(':'));
}

const Plugin* Find(const Plugins& plugins, std::string_view device) {
  const auto found = std::find_if(plugins.begin(), plugins.end(),
                                  [&](const Plugin* plugin) { return plugin->device == device; });
  return found == plugins.end() ? nullptr : *found;
}

absl::Status CheckVersion(const std::string& path, int version) {
  if (version == kPluginVersion) return absl::OkStatus();
  return FailedPrecondition("the plugin ", path, " was built for plugin version ", version,
                            " and this Runnel has version ", kPluginVersion, "; rebuild it");
}

absl::Status RegisterOnce(const OpPlugin& plugin) {
  static std::mutex mutex;
  static auto& outcomes = *new std::map<const OpPlugin*, absl::Status>;
  const std::lock_guard lock(mutex);
  const auto [outcome, is_new] = outcomes.try_emplace(&plugin);
  if (is_new) outcome->second = plugin.register_ops();
  return outcome->second;
}

// Registers a library's ops, and adds its device to `plugins`.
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
  if (device != nullptr) plugins.push_back(device);
  return ops == nullptr ? absl::OkStatus() : Within(path, RegisterOnce(*ops));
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
  for (const Plugin* plugin : listed) known += Cat(", ", plugin->device);
  for (const auto& [device, path] : Installed()) {
    known += Cat(", ", device);
    if (device != ChosenName(options)) continue;
    Plugins loaded;
    RETURN_IF_ERROR(Load(path, loaded));
    if (!loaded.empty()) return loaded.front()->make(options);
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
  for (const Plugin* plugin : plugins) {
    if (plugin->device == ChosenName(options)) continue;
    ASSIGN_OR_RETURN(devices.emplace_back(), plugin->make(options));
  }
  return devices;
}

std::vector<Placement> PlacementsOf(const Plan& plan) {
  const auto* device = dynamic_cast<const ReportingDevice*>(plan.impl().session->devices().front().get());
  return device == nullptr ? std::vector<Placement>() : device->Placements();
}

}  // namespace runnel
