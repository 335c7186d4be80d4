// Compiling modules, and keeping executables on disk.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "devices/tpu/system.h"
#include "devices/tpu/wire.h"

namespace runnel::tpu {
namespace {

pjrt::Padded<pjrt::Program> ProgramOf(const Module& module) {
  constexpr std::string_view kFormat = "mlir";
  return pjrt::Padded<pjrt::Program>(
      {module.text.data(), module.text.size(), kFormat.data(), kFormat.size()});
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

// A CompileOptionsProto. An empty one aborts the process.
absl::StatusOr<std::string> System::CompileOptions(const Module& module) const {
  constexpr int kTupled = 2, kBuildOptions = 3, kReplicas = 4, kPartitions = 5, kAssignment = 9;
  constexpr int kReplicaCount = 1, kComputationCount = 2, kComputation = 3, kDeviceIds = 1;
  constexpr int kOverrides = 7, kKey = 1, kValue = 2, kBool = 2;
  constexpr size_t kMostParameters =
      2000;  // A TPU's compiler refuses many more, unless they come as one tuple.
  std::string build = IntField(kReplicas, module.replicas) + IntField(kPartitions, 1), ids;
  for (int replica = 0; replica < module.replicas && (is_narrowed_ || !module.cores.empty()); ++replica) {
    const auto is_wanted = [&](const Core& core) {
      return std::equal(core.place.begin(), core.place.end(), &module.cores[replica * core.place.size()]);
    };
    const auto core = module.cores.empty() ? cores_.begin() + replica
                                           : std::find_if(cores_.begin(), cores_.end(), is_wanted);
    const auto is_same = [&](int earlier) {
      return std::equal(core->place.begin(), core->place.end(), &module.cores[earlier * core->place.size()]);
    };
    bool is_free = core != cores_.end();
    for (int earlier = 0; is_free && earlier < replica && !module.cores.empty(); ++earlier)
      is_free = !is_same(earlier);
    if (!is_free)
      return FailedPrecondition("device_assignment gives replica ", replica,
                                " a core that is missing or taken");
    ids += Varint(core->id);
  }
  if (!ids.empty()) {
    build +=
        BytesField(kAssignment, IntField(kReplicaCount, module.replicas) + IntField(kComputationCount, 1) +
                                    BytesField(kComputation, BytesField(kDeviceIds, ids)));
  }
  std::string options = BytesField(kBuildOptions, build);
  if (module.parameters.size() > kMostParameters && !target_.is_gpu) options += IntField(kTupled, 1);
  if (kind_ == "cpu") {
    // Left alone, XLA's CPU backend drops a NaN from a maximum or a minimum, against StableHLO's rule.
    options += BytesField(
        kOverrides, BytesField(kKey, "xla_cpu_enable_fast_min_max") + BytesField(kValue, IntField(kBool, 0)));
  }
  return options;
}

std::string System::CacheFile(const Module& module, const std::string& options) const {
  if (target_.cache_folder.empty()) return "";
  std::string key = Cat(library_.Fingerprint(), "\n", version_, "\n", kind_, "\n", cores_.size(), "\n");
  for (const char* flags : {std::getenv("XLA_FLAGS"), std::getenv("LIBTPU_INIT_ARGS")})
    key += Cat(flags == nullptr ? "" : flags, "\n");
  return Cat(target_.cache_folder, "/", Digest(Cat(key, options, module.text)), ".pjrt");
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
  ASSIGN_OR_RETURN(const std::string options, CompileOptions(module));
  const std::string file = CacheFile(module, options);
  if (const std::string cached = file.empty() ? "" : ReadCached(file); !cached.empty()) {
    const auto loaded =
        library_.Call(pjrt::ExecutableDeserializeAndLoad{client_, cached.data(), cached.size()});
    if (loaded.ok()) return library_.Own<pjrt::LoadedExecutableDestroy>(loaded->loaded_executable);
  }
  const auto program = ProgramOf(module);
  ASSIGN_OR_RETURN(const auto compiled,
                   library_.Call(pjrt::ClientCompile{client_, &program, options.data(), options.size()}));
  Handle executable = library_.Own<pjrt::LoadedExecutableDestroy>(compiled.executable);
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
  ASSIGN_OR_RETURN(const std::string options, CompileOptions(module));
  const auto compiled =
      library_.Call(pjrt::Compile{topology_.get(), &program, options.data(), options.size()});
  RETURN_IF_ERROR(Within(Cat("compiling for ", target_.topology), compiled.status()));
  const Handle executable = library_.Own<pjrt::ExecutableDestroy>(compiled->executable);
  ASSIGN_OR_RETURN(const auto sizes, library_.Call(pjrt::ExecutableGetCompiledMemoryStats{executable.get()}));
  Compiled result{sizes.generated_code_size_in_bytes + sizes.argument_size_in_bytes +
                      sizes.output_size_in_bytes - sizes.alias_size_in_bytes + sizes.temp_size_in_bytes,
                  CacheFile(module, options)};
  if (!result.file.empty()) RETURN_IF_ERROR(Store(executable.get(), result.file));
  return result;
}

}  // namespace runnel::tpu
