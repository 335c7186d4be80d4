#include "runtime/plugins.h"

#include <dlfcn.h>

#include <algorithm>

#include "core/files.h"
#include "core/status.h"
#include "runnel/extend/plugin.h"
#include "runtime/plan_impl.h"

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

absl::StatusOr<const Plugin*> Load(const std::string& path) {
  // dlopen looks for a bare name on the system's paths only.
  const bool is_here = path.find('/') == std::string::npos && FileSystem().Exists(path);
  void* library = dlopen((is_here ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return NotFound("cannot load the plugin ", path, ": ", dlerror());
  const auto* plugin = static_cast<const Plugin*>(dlsym(library, "runnel_plugin"));
  if (plugin == nullptr) return Invalid(path, " is not a Runnel plugin: it has no RUNNEL_PLUGIN");
  if (plugin->version != kPluginVersion) {
    return FailedPrecondition("the plugin ", path, " was built for plugin version ", plugin->version,
                              " and this Runnel has version ", kPluginVersion, "; rebuild it");
  }
  return plugin;
}

absl::StatusOr<Plugins> LoadListed(const SessionOptions& options) {
  Plugins plugins;
  for (const std::string& path : options.plugins) {
    ASSIGN_OR_RETURN(plugins.emplace_back(), Load(path));
  }
  return plugins;
}

// The plugins beside this library, by the device that each file's name promises.
std::vector<std::pair<std::string, std::string>> Installed() {
  constexpr std::string_view kPrefix = "librunnel_";
  constexpr std::string_view kSuffix = ".so";
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&Installed), &self) == 0) return {};
  const std::string_view library = self.dli_fname;
  const std::string folder(library.substr(0, library.rfind('/') + 1));
  std::vector<std::pair<std::string, std::string>> installed;
  for (const std::string& name : FileSystem().List(folder).value_or(std::vector<std::string>())) {
    if (!name.starts_with(kPrefix) || !name.ends_with(kSuffix)) continue;
    installed.emplace_back(name.substr(kPrefix.size(), name.size() - kPrefix.size() - kSuffix.size()),
                           folder + name);
  }
  return installed;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeChosenDevice(const SessionOptions& options) {
  ASSIGN_OR_RETURN(const Plugins listed, LoadListed(options));
  if (options.device == "cpu") return std::unique_ptr<Device>();
  if (const Plugin* plugin = Find(listed, ChosenName(options))) return plugin->make(options);
  std::string known = "cpu";
  for (const Plugin* plugin : listed) known += Cat(", ", plugin->device);
  for (const auto& [device, path] : Installed()) {
    known += Cat(", ", device);
    if (device != ChosenName(options)) continue;
    ASSIGN_OR_RETURN(const Plugin* plugin, Load(path));
    return plugin->make(options);
  }
  return NotFound("there is no device ", options.device, " among: ", known, "; a plugin adds one");
}

absl::StatusOr<std::vector<std::unique_ptr<Device>>> MakeOtherDevices(const SessionOptions& options) {
  ASSIGN_OR_RETURN(Plugins plugins, LoadListed(options));
  for (const auto& [device, path] : Installed()) {
    if (Find(plugins, device) != nullptr) continue;
    ASSIGN_OR_RETURN(plugins.emplace_back(), Load(path));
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
