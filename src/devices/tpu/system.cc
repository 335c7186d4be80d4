// Starting and stopping the system. compiler.cc compiles programs, and steps.cc runs them.
#include "devices/tpu/system.h"

#include <algorithm>

namespace runnel::tpu {
namespace {

absl::Status WithRemedy(const Target& target, const absl::Status& error) {
  const char* packages = target.is_gpu
                             ? "`pip install 'jax[cuda13]'` on a host with an NVIDIA card"
                             : "`pip install libtpu` on a TPU host, or `pip install xla-cpu-pjrt` anywhere,";
  return {error.code(), Cat("there is no usable PJRT library: ", error.message(), "; ", packages,
                            " gives a PJRT library, and RUNNEL_PJRT_LIBRARY names its .so file")};
}

// The result points into the settings.
std::vector<pjrt::NamedValue> NamedValues(const std::vector<Setting>& settings) {
  std::vector<pjrt::NamedValue> values;
  for (const auto& [name, given] : settings) {
    pjrt::NamedValue value{sizeof(value), nullptr, name.data(), name.size()};
    if (const auto* text = std::get_if<std::string>(&given)) {
      value.type = pjrt::ValueType::kString, value.string_value = text->data(),
      value.value_size = text->size();
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&given)) {
      value.type = pjrt::ValueType::kInt64List, value.int64_array_value = list->data(),
      value.value_size = list->size();
    } else {
      value.type = pjrt::ValueType::kBool, value.bool_value = std::get<bool>(given), value.value_size = 1;
    }
    values.push_back(value);
  }
  return values;
}

absl::StatusOr<Core> Describe(const Library& library, void* description, int64_t position) {
  ASSIGN_OR_RETURN(const auto id, library.Call(pjrt::DeviceDescriptionId{description}));
  ASSIGN_OR_RETURN(const auto listed, library.Call(pjrt::DeviceDescriptionAttributes{description}));
  // Devices that are not TPUs have no coordinates, and stand in a row.
  Core core{id.id, {position, 0, 0, 0}};
  for (const pjrt::NamedValue& value : std::span(listed.attributes, listed.num_attributes)) {
    const std::string_view name(value.name, value.name_size);
    if (name == "coords" && value.type == pjrt::ValueType::kInt64List)
      std::copy_n(value.int64_array_value, std::min<size_t>(value.value_size, 3), core.place.begin());
    if (name == "core_on_chip" && value.type == pjrt::ValueType::kInt64) core.place[3] = value.int64_value;
  }
  return core;
}

absl::StatusOr<Handle> CreateTopology(const Library& library, const Target& target) {
  ASSIGN_OR_RETURN(const std::vector<Setting> settings, TopologySettings(target));
  const std::vector<pjrt::NamedValue> options = NamedValues(settings);
  const std::string& name = target.topology;
  const auto created =
      library.Call(pjrt::TopologyDescriptionCreate{name.data(), name.size(), options.data(), options.size()});
  RETURN_IF_ERROR(
      Within(Cat("topology ", name, " (which needs ", target.is_gpu ? "the CUDA library)" : "libtpu)"),
             created.status()));
  return library.Own<pjrt::TopologyDescriptionDestroy>(created->topology);
}

}  // namespace

absl::StatusOr<std::shared_ptr<System>> System::Open(const Target& target) {
  static std::mutex mutex;
  static std::map<Target, std::weak_ptr<System>> systems;
  const std::lock_guard lock(mutex);
  std::weak_ptr<System>& shared = systems[target];
  if (std::shared_ptr<System> system = shared.lock()) return system;

  const absl::StatusOr<Library> library = Library::Load(target);
  if (!library.ok()) return WithRemedy(target, library.status());
  auto system = std::make_shared<System>(*library, target);
  if (const absl::Status started = system->Start(); !started.ok())
    return system->has_chips() && !absl::IsOutOfRange(started)
               ? WithRemedy(target, Within(target.library, started))
               : started;
  shared = system;
  return system;
}

System::~System() { Stop().IgnoreError(); }

std::shared_lock<std::shared_mutex> System::BeginUse() const {
  const std::lock_guard gate(gate_);
  return std::shared_lock(life_);
}

std::string System::Description() const {
  const auto use = BeginUse();
  return Cat(cores_.size(), " x ", kind_, has_chips() ? "" : ", for compiling only,", " through PJRT");
}

absl::Status System::Start() {
  std::vector<void*> descriptions;
  if (has_chips()) {
    const std::vector<Setting> settings = ClientSettings(target_);
    const std::vector<pjrt::NamedValue> options = NamedValues(settings);
    ASSIGN_OR_RETURN(const auto created, library_.Call(pjrt::ClientCreate{options.data(), options.size()}));
    client_ = created.client;
    ASSIGN_OR_RETURN(const auto platform, library_.Call(pjrt::ClientPlatformVersion{client_}));
    version_.assign(platform.platform_version, platform.platform_version_size);
    ASSIGN_OR_RETURN(const auto listed, library_.Call(pjrt::ClientAddressableDevices{client_}));
    std::span devices(listed.addressable_devices, listed.num_addressable_devices);
    is_narrowed_ = target_.chip != Target::kEveryChip;
    // The other two libraries were told, and show only that chip.
    if (is_narrowed_ && !target_.is_gpu && !library_.is_libtpu()) {
      if (target_.chip >= std::ssize(devices))
        return OutOfRange("there is no chip ", target_.chip, " among ", devices.size());
      devices = devices.subspan(target_.chip, 1);
    }
    first_device_ = devices.empty() ? nullptr : devices.front();
    for (void* device : devices) {
      ASSIGN_OR_RETURN(const auto described, library_.Call(pjrt::DeviceGetDescription{device}));
      descriptions.push_back(described.device_description);
    }
  } else {
    ASSIGN_OR_RETURN(topology_, CreateTopology(library_, target_));
    ASSIGN_OR_RETURN(const auto platform,
                     library_.Call(pjrt::TopologyDescriptionPlatformVersion{topology_.get()}));
    version_.assign(platform.platform_version, platform.platform_version_size);
    ASSIGN_OR_RETURN(const auto listed,
                     library_.Call(pjrt::TopologyDescriptionGetDeviceDescriptions{topology_.get()}));
    descriptions.assign(listed.descriptions, listed.descriptions + listed.num_descriptions);
  }
  if (descriptions.empty()) return NotFound("the PJRT library has no device");
  cores_.clear();
  for (void* description : descriptions) {
    ASSIGN_OR_RETURN(const Core core, Describe(library_, description, std::ssize(cores_)));
    cores_.push_back(core);
  }
  ASSIGN_OR_RETURN(const auto kind, library_.Call(pjrt::DeviceDescriptionKind{descriptions.front()}));
  kind_.assign(kind.device_kind, kind.device_kind_size);
  running_ = true;
  return absl::OkStatus();
}

absl::Status System::Stop() {
  running_ = false;
  residents_.clear();
  uploads_.clear();
  staged_ = {};
  executables_.clear();
  topology_ = nullptr;
  void* client = std::exchange(client_, nullptr);
  return client == nullptr ? absl::OkStatus() : library_.Call(pjrt::ClientDestroy{client}).status();
}

absl::StatusOr<std::vector<Core>> System::Configure() {
  const std::lock_guard gate(gate_);
  const std::lock_guard life(life_);
  RETURN_IF_ERROR(variables_.Evacuate());
  RETURN_IF_ERROR(Stop());
  RETURN_IF_ERROR(Start());
  return cores_;
}

absl::Status System::Shutdown(absl::Status& outcome) {
  const std::lock_guard gate(gate_);
  const std::lock_guard life(life_);
  if (!running_) return FailedPrecondition("there is no TPU system to shut down");
  RETURN_IF_ERROR(variables_.Evacuate());
  outcome = Stop();
  return absl::OkStatus();
}

absl::Status System::CheckFits(const Module& module) const {
  if (!running_) return FailedPrecondition("the TPU system is shut down; ConfigureDistributedTPU starts it");
  if (module.replicas <= std::ssize(cores_)) return absl::OkStatus();
  return Invalid("the computation has ", module.replicas, " replicas, but there are ", cores_.size(),
                 " devices");
}

}  // namespace runnel::tpu
