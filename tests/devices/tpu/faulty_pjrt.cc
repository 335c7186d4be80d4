#include "faulty_pjrt.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <span>
#include <string_view>

#include "devices/tpu/pjrt_api.h"

namespace {

using namespace runnel::tpu::pjrt;
using Function = void* (*)(void*);

constexpr int kUnimplemented = 12, kUnavailable = 14;
constexpr std::string_view kMessage = "injected fault";
char injected_error, injected_refusal;

struct Table {
  Api api;
  std::array<Function, ExecutableGetCompiledMemoryStats::kSlot + 1> functions;
};
Table real, wrapped;

void Track(void* object, bool alive) {
  static std::mutex mutex;
  static std::set<void*> objects;
  const std::lock_guard lock(mutex);
  if (alive) {
    objects.insert(object);
  } else {
    objects.erase(object);
  }
  Probe().live_objects = static_cast<int>(objects.size());
}

template <class Args>
Args CallReal(const Args& args) {
  Padded<Args> padded(args);
  real.functions[Args::kSlot](&padded);
  return padded.fields;
}

std::string DeviceIds(void* executable) {
  const auto listed = CallReal(LoadedExecutableAddressableDevices{executable});
  std::string ids;
  for (void* device : std::span(listed.addressable_devices, listed.num_addressable_devices))
    ids += std::to_string(
        CallReal(DeviceDescriptionId{CallReal(DeviceGetDescription{device}).device_description}).id);
  return ids;
}

std::string OptionsText(const ClientCreate& args) {
  std::string text;
  for (const NamedValue& option : std::span(args.create_options, args.num_options)) {
    const int64_t number =
        option.type == ValueType::kBool ? int64_t{option.bool_value} : *option.int64_array_value;
    text += std::string(option.name, option.name_size) + "=" + std::to_string(number) + " ";
  }
  return text;
}

template <class Args>
void* Forward(void* padded) {
  Args& args = static_cast<Padded<Args>*>(padded)->fields;
  if constexpr (requires { args.error; }) {
    if (args.error != &injected_error && args.error != &injected_refusal)
      return real.functions[Args::kSlot](padded);
    if constexpr (std::is_same_v<Args, ErrorMessage>) args = {args.error, kMessage.data(), kMessage.size()};
    if constexpr (std::is_same_v<Args, ErrorGetCode>)
      args.code = args.error == &injected_error ? kUnavailable : kUnimplemented;
    return nullptr;
  }
  if (Probe().failing_slot == Args::kSlot) return &injected_error;
  if constexpr (std::is_same_v<Args, ClientCompile>) {
    const std::string_view code(args.program->fields.code, args.program->fields.code_size);
    if (!Probe().refused_text.empty() && code.find(Probe().refused_text) != std::string_view::npos)
      return &injected_refusal;
  }
  if constexpr (std::is_same_v<Args, ClientCreate>) {
    Probe().client_options = OptionsText(args);
    args.num_options = 0;
  }
  if constexpr (std::is_same_v<Args, BufferDestroy>) Track(args.buffer, false);
  if constexpr (std::is_same_v<Args, LoadedExecutableDestroy>) Track(args.executable, false);
  if constexpr (std::is_same_v<Args, ClientDestroy>) Probe().outlived_client += Probe().live_objects;
  if (void* error = real.functions[Args::kSlot](padded)) return error;
  if constexpr (std::is_same_v<Args, PluginInitialize>) ++Probe().initializations;
  if constexpr (std::is_same_v<Args, BufferToHostBuffer>) ++Probe().downloads;
  if constexpr (std::is_same_v<Args, LoadedExecutableExecute>) ++Probe().executions;
  if constexpr (std::is_same_v<Args, ClientPlatformVersion>) {
    if (const std::string& version = Probe().platform_version; !version.empty())
      args = {args.client, version.data(), version.size()};
  }
  if constexpr (std::is_same_v<Args, ClientCompile>) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    ++Probe().compiles;
    Probe().compile_options.assign(args.compile_options, args.compile_options_size);
    Probe().device_ids = DeviceIds(args.executable);
    Track(args.executable, true);
  }
  if constexpr (std::is_same_v<Args, ClientBufferFromHostBuffer>) {
    ++Probe().uploads;
    Probe().background_uploads += args.host_buffer_semantics;
    Track(args.buffer, true);
  }
  return nullptr;
}

template <class... Args>
void Wrap() {
  ((wrapped.functions[Args::kSlot] = Forward<Args>), ...);
}

}  // namespace

PjrtProbe& Probe() {
  static PjrtProbe probe;
  return probe;
}

extern "C" RUNNEL_API const Api* GetPjrtApi() {
  const char* path = std::getenv("RUNNEL_WRAPPED_PJRT");
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  std::memcpy(&real, reinterpret_cast<const Api* (*)()>(dlsym(library, "GetPjrtApi"))(), sizeof(real));
  wrapped = real;
  wrapped.api.struct_size = sizeof(wrapped);
  Wrap<ErrorDestroy, ErrorMessage, ErrorGetCode, ClientDestroy, ClientCompile, ClientBufferFromHostBuffer,
       LoadedExecutableExecute, LoadedExecutableDestroy, BufferDestroy, PluginInitialize, BufferToHostBuffer,
       ClientCreate, ClientPlatformVersion>();
  return &wrapped.api;
}

// It doubles as a plugin from another release.
extern "C" RUNNEL_API const int runnel_plugin = -1;
