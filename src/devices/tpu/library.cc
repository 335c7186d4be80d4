#include "devices/tpu/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "devices/tpu/libtpu.h"

namespace runnel::tpu {
namespace {

using Function = void* (*)(void*);

// The table's slots were reordered in this version.
constexpr int kOldestMinorVersion = 57;

const Function* FunctionsOf(const pjrt::Api* api) { return reinterpret_cast<const Function*>(api + 1); }

}  // namespace

absl::StatusOr<Library> Library::Load(const Target& target) {
  static std::mutex mutex;
  static auto& initialized = *new std::map<void*, Library>;
  const std::lock_guard lock(mutex);
  const std::string& path = target.library;
  // A bare name is looked up by the loader, so its file is known only afterwards.
  void* loaded = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  const auto known = initialized.find(loaded);
  bool is_libtpu = known != initialized.end() ? known->second.is_libtpu_ : IsLibtpu(path);
  if (is_libtpu) RETURN_IF_ERROR(PrepareForLibtpu(target.chip));
  if (known != initialized.end()) return known->second;
  loaded = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (loaded == nullptr) return NotFound(dlerror());
  void* const entry = dlsym(loaded, "GetPjrtApi");
  if (Dl_info file{}; !is_libtpu && entry != nullptr && dladdr(entry, &file) != 0 && file.dli_fname != path) {
    is_libtpu = IsLibtpu(file.dli_fname);
    if (is_libtpu) RETURN_IF_ERROR(PrepareForLibtpu(target.chip));
  }
  const pjrt::Api* api = entry == nullptr ? nullptr : reinterpret_cast<const pjrt::Api* (*)()>(entry)();
  if (api == nullptr) return Invalid(path, " is not a PJRT library: it has no GetPjrtApi");
  if (api->major_version != 0 || api->minor_version < kOldestMinorVersion) {
    return FailedPrecondition(path, " speaks PJRT ", api->major_version, ".", api->minor_version,
                              ", and Runnel needs 0.", kOldestMinorVersion, " or a later 0.x");
  }
  const Library library(api, is_libtpu);
  RETURN_IF_ERROR(library.Call(pjrt::PluginInitialize{}).status());
  initialized.emplace(loaded, library);
  return library;
}

absl::Status Library::Invoke(int slot, void* args) const {
  const Function* functions = FunctionsOf(api_);
  if (sizeof(pjrt::Api) + (slot + 1) * sizeof(Function) > api_->struct_size || functions[slot] == nullptr)
    return Unimplemented("the PJRT library lacks function ", slot, " of the API");
  void* error = functions[slot](args);
  if (error == nullptr) return absl::OkStatus();

  pjrt::Padded<pjrt::ErrorMessage> message({error});
  pjrt::Padded<pjrt::ErrorGetCode> code({error});
  pjrt::Padded<pjrt::ErrorDestroy> destroy({error});
  functions[pjrt::ErrorMessage::kSlot](&message);
  functions[pjrt::ErrorGetCode::kSlot](&code);
  absl::Status status(
      code->code == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(code->code),
      {message->message, message->message_size});
  functions[pjrt::ErrorDestroy::kSlot](&destroy);
  return status;
}

absl::Status Library::Await(void* event) const {
  const Handle owned = Own<pjrt::EventDestroy>(event);
  return event == nullptr ? absl::OkStatus() : Call(pjrt::EventAwait{event}).status();
}

std::string Library::Fingerprint() const {
  Dl_info file{};
  std::error_code error;
  const bool found =
      dladdr(reinterpret_cast<void*>(FunctionsOf(api_)[pjrt::ClientCompile::kSlot]), &file) != 0;
  return Cat(api_->minor_version, "-", found ? std::filesystem::file_size(file.dli_fname, error) : 0);
}

}  // namespace runnel::tpu
