// Starting and stopping the system, and compiling for it. steps.cc runs programs.
#include "devices/tpu/system.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "devices/tpu/wire.h"

namespace runnel::tpu {
namespace {

constexpr const char* kRemedy =
    "; `pip install libtpu` on a TPU host, or `pip install xla-cpu-pjrt` anywhere, gives a PJRT library, and "
    "RUNNEL_PJRT_LIBRARY names its .so file";

absl::Status WithRemedy(const absl::Status& error) {
  return {error.code(), Cat("there is no usable PJRT library: ", error.message(), kRemedy)};
}

// A CompileOptionsProto. An empty one aborts the process.
std::string CompileOptions(const Module& module, std::string_view device_kind) {
  constexpr int kBuildOptions = 3, kReplicas = 4, kPartitions = 5;
  constexpr int kOverrides = 7, kKey = 1, kValue = 2, kBool = 2;
  std::string options =
      BytesField(kBuildOptions, IntField(kReplicas, module.replicas) + IntField(kPartitions, 1));
  if (device_kind == "cpu") {
    // Left alone, XLA's CPU backend drops a NaN from a maximum or a minimum, against StableHLO's rule.
    options += BytesField(
        kOverrides, BytesField(kKey, "xla_cpu_enable_fast_min_max") + BytesField(kValue, IntField(kBool, 0)));
  }
  return options;
}

pjrt::Padded<pjrt::Program> ProgramOf(const Module& module) {
  constexpr std::string_view kFormat = "mlir";
  return pjrt::Padded<pjrt::Program>(
      {module.text.data(), module.text.size(), kFormat.data(), kFormat.size()});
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

absl::StatusOr<Handle> CreateTopology(const Library& library, const std::string& name) {
  // A host has 2x2 chips unless it is told otherwise, which a slice of one chip must be.
  constexpr std::string_view kBounds = "chips_per_host_bounds";
  constexpr std::array<int64_t, 3> kOneChip = {1, 1, 1};
  pjrt::NamedValue bounds{sizeof(bounds), nullptr, kBounds.data(), kBounds.size(),
                          pjrt::ValueType::kInt64List};
  bounds.int64_array_value = kOneChip.data();
  bounds.value_size = kOneChip.size();
  const size_t option_count = name.ends_with(":1x1") || name.ends_with(":1x1x1") ? 1 : 0;
  const auto created =
      library.Call(pjrt::TopologyDescriptionCreate{name.data(), name.size(), &bounds, option_count});
  RETURN_IF_ERROR(Within(Cat("topology ", name, " (which needs libtpu)"), created.status()));
  return library.Own<pjrt::TopologyDescriptionDestroy>(created->topology);
}

// FNV-1a of 128 bits. Unlike std::hash, it is the same in every build.
std::string Digest(std::string_view text) {
  __extension__ using Wide = unsigned __int128;
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * (Wide{1} << 88 | 0x13b);
  std::string digits;
  for (int shift = 124; shift >= 0; shift -= 4) digits += "0123456789abcdef"[hash >> shift & 15];
  return digits;
}

// The executable in a cache file, or nothing if that is missing or damaged.
std::string ReadCached(const std::string& file) {
  std::ifstream in(file, std::ios::binary);
  std::string digest;
  if (!std::getline(in, digest)) return "";
  std::ostringstream rest;
  rest << in.rdbuf();
  std::string bytes = rest.str();
  return Digest(bytes) == digest ? bytes : "";
}

}  // namespace

absl::StatusOr<std::shared_ptr<System>> System::Open(const Options& options) {
  static std::mutex mutex;
  static std::map<Options, std::weak_ptr<System>> systems;
  const auto& [path, topology, cache_folder] = options;
  const std::lock_guard lock(mutex);
  std::weak_ptr<System>& shared = systems[options];
  if (std::shared_ptr<System> system = shared.lock()) return system;

  const absl::StatusOr<Library> library = Library::Load(path);
  if (!library.ok()) return WithRemedy(library.status());
  auto system = std::make_shared<System>(*library, options);
  if (const absl::Status started = system->Start(); !started.ok())
    return topology.empty() ? WithRemedy(Within(path, started)) : started;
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
    ASSIGN_OR_RETURN(const auto created, library_.Call(pjrt::ClientCreate{}));
    client_ = created.client;
    ASSIGN_OR_RETURN(const auto listed, library_.Call(pjrt::ClientAddressableDevices{client_}));
    for (void* device : std::span(listed.addressable_devices, listed.num_addressable_devices)) {
      ASSIGN_OR_RETURN(const auto described, library_.Call(pjrt::DeviceGetDescription{device}));
      descriptions.push_back(described.device_description);
    }
  } else {
    ASSIGN_OR_RETURN(topology_, CreateTopology(library_, topology_name_));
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
  executables_.clear();
  topology_ = nullptr;
  void* client = std::exchange(client_, nullptr);
  return client == nullptr ? absl::OkStatus() : library_.Call(pjrt::ClientDestroy{client}).status();
}

absl::StatusOr<std::vector<Core>> System::Configure() {
  const std::lock_guard gate(gate_);
  const std::lock_guard life(life_);
  RETURN_IF_ERROR(Stop());
  RETURN_IF_ERROR(Start());
  return cores_;
}

absl::Status System::Shutdown(absl::Status& outcome) {
  const std::lock_guard gate(gate_);
  const std::lock_guard life(life_);
  if (!running_) return FailedPrecondition("there is no TPU system to shut down");
  outcome = Stop();
  return absl::OkStatus();
}

absl::Status System::CheckFits(const Module& module) const {
  if (!running_) return FailedPrecondition("the TPU system is shut down; ConfigureDistributedTPU starts it");
  if (module.replicas <= std::ssize(cores_)) return absl::OkStatus();
  return Invalid("the computation has ", module.replicas, " replicas, but there are ", cores_.size(),
                 " devices");
}

std::string System::CacheFile(const Module& module) const {
  if (cache_folder_.empty()) return "";
  const std::string key = Cat(library_.Fingerprint(), " ", kind_, " ", cores_.size(), " ",
                              CompileOptions(module, kind_), module.text);
  return Cat(cache_folder_, "/", Digest(key), ".pjrt");
}

absl::Status System::Store(void* executable, const std::string& file) const {
  ASSIGN_OR_RETURN(const auto serialized, library_.Call(pjrt::ExecutableSerialize{executable}));
  const Handle owner(serialized.serialized_executable, serialized.serialized_executable_deleter);
  const std::string_view bytes(serialized.serialized_bytes, serialized.serialized_bytes_size);
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(file).parent_path(), error);
  const std::string draft =
      Cat(file, ".", getpid(), ".", std::hash<std::thread::id>()(std::this_thread::get_id()));
  std::ofstream out(draft, std::ios::binary);
  out << Digest(bytes) << '\n' << bytes;
  out.close();
  if (out) std::filesystem::rename(draft, file, error);
  if (out && !error) return absl::OkStatus();
  std::filesystem::remove(draft, error);
  return PermissionDenied("cannot write the executable ", file);
}

absl::StatusOr<Handle> System::Compile(const Module& module) const {
  const std::string file = CacheFile(module);
  if (const std::string cached = file.empty() ? "" : ReadCached(file); !cached.empty()) {
    const auto loaded =
        library_.Call(pjrt::ExecutableDeserializeAndLoad{client_, cached.data(), cached.size()});
    if (loaded.ok()) return library_.Own<pjrt::LoadedExecutableDestroy>(loaded->loaded_executable);
  }
  const auto program = ProgramOf(module);
  const std::string options = CompileOptions(module, kind_);
  const auto compiled = library_.Call(pjrt::ClientCompile{client_, &program, options.data(), options.size()});
  RETURN_IF_ERROR(Within("compiling for the TPU", compiled.status()));
  Handle executable = library_.Own<pjrt::LoadedExecutableDestroy>(compiled->executable);
  if (file.empty()) return executable;
  ASSIGN_OR_RETURN(const auto plain, library_.Call(pjrt::LoadedExecutableGetExecutable{executable.get()}));
  // A cache that cannot be written, as one that was shipped may not be, only costs time.
  Store(library_.Own<pjrt::ExecutableDestroy>(plain.executable).get(), file).IgnoreError();
  return executable;
}

absl::StatusOr<System::Compiled> System::CompileAhead(const Module& module) {
  const auto use = BeginUse();
  RETURN_IF_ERROR(CheckFits(module));
  const auto program = ProgramOf(module);
  const std::string options = CompileOptions(module, kind_);
  const auto compiled =
      library_.Call(pjrt::Compile{topology_.get(), &program, options.data(), options.size()});
  RETURN_IF_ERROR(Within(Cat("compiling for ", topology_name_), compiled.status()));
  const Handle executable = library_.Own<pjrt::ExecutableDestroy>(compiled->executable);
  ASSIGN_OR_RETURN(const auto sizes, library_.Call(pjrt::ExecutableGetCompiledMemoryStats{executable.get()}));
  Compiled result{sizes.generated_code_size_in_bytes + sizes.argument_size_in_bytes +
                      sizes.output_size_in_bytes - sizes.alias_size_in_bytes + sizes.temp_size_in_bytes,
                  CacheFile(module)};
  if (!result.file.empty()) RETURN_IF_ERROR(Store(executable.get(), result.file));
  return result;
}

}  // namespace runnel::tpu
