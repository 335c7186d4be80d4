#include "faulty_pjrt.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string_view>

#include "devices/tpu/pjrt_api.h"

namespace {

using namespace runnel::tpu::pjrt;
using Function = void* (*)(void*);

constexpr int kUnavailable = 14;
constexpr std::string_view kMessage = "injected fault";
char injected_error;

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
void* Forward(void* padded) {
  Args& args = static_cast<Padded<Args>*>(padded)->fields;
  if constexpr (requires { args.error; }) {
    if (args.error != &injected_error) return real.functions[Args::kSlot](padded);
    if constexpr (std::is_same_v<Args, ErrorMessage>) args = {args.error, kMessage.data(), kMessage.size()};
    if constexpr (std::is_same_v<Args, ErrorGetCode>) args.code = kUnavailable;
    return nullptr;
  }
  if (Probe().failing_slot == Args::kSlot) return &injected_error;
  if constexpr (std::is_same_v<Args, BufferDestroy>) Track(args.buffer, false);
  if constexpr (std::is_same_v<Args, LoadedExecutableDestroy>) Track(args.executable, false);
  if constexpr (std::is_same_v<Args, ClientDestroy>) Probe().outlived_client += Probe().live_objects;
  if (void* error = real.functions[Args::kSlot](padded)) return error;
  if constexpr (std::is_same_v<Args, LoadedExecutableExecute>) ++Probe().executions;
  if constexpr (std::is_same_v<Args, ClientCompile>) {
    ++Probe().compiles;
    Track(args.executable, true);
  }
  if constexpr (std::is_same_v<Args, ClientBufferFromHostBuffer>) {
    ++Probe().uploads;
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
       LoadedExecutableExecute, LoadedExecutableDestroy, BufferDestroy>();
  return &wrapped.api;
}

// It doubles as a plugin from another release.
extern "C" RUNNEL_API const int runnel_plugin = -1;
