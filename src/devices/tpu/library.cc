#include "devices/tpu/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace runnel::tpu {
namespace {

using Function = void* (*)(void*);

// The table's slots were reordered in this version.
constexpr int kOldestMinorVersion = 57;

const Function* FunctionsOf(const pjrt::Api* api) { return reinterpret_cast<const Function*>(api + 1); }

std::string FirstWord(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

bool HasTpuChip() {
  // Google's PCI devices: v3, v4, v5p, v5e, v6e and 7x.
  constexpr std::array kChips = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"};
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/sys/bus/pci/devices", error), end; !error && entry != end;
       entry.increment(error)) {
    if (FirstWord(entry->path() / "vendor") != "0x1ae0") continue;
    if (std::count(kChips.begin(), kChips.end(), FirstWord(entry->path() / "device")) > 0) return true;
  }
  return false;
}

// libtpu asks the cloud's metadata server about its chips, and off the cloud keeps asking without end. Any
// library may be libtpu, whatever its name.
void PrepareForNoChip() {
  setenv("TPU_SKIP_MDS_QUERY", "1", /*overwrite=*/1);
  // The first quiets its warnings, and the second drops a host-wide lock on chips that are not there.
  setenv("TPU_ACCELERATOR_TYPE", "v5litepod-4", /*overwrite=*/0);
  setenv("ALLOW_MULTIPLE_LIBTPU_LOAD", "true", /*overwrite=*/0);
}

}  // namespace

absl::StatusOr<Library> Library::Load(const std::string& path) {
  if (!HasTpuChip()) PrepareForNoChip();
  void* loaded = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (loaded == nullptr) return NotFound(dlerror());
  const auto get_api = reinterpret_cast<const pjrt::Api* (*)()>(dlsym(loaded, "GetPjrtApi"));
  const pjrt::Api* api = get_api == nullptr ? nullptr : get_api();
  if (api == nullptr) return Invalid(path, " is not a PJRT library: it has no GetPjrtApi");
  if (api->major_version != 0 || api->minor_version < kOldestMinorVersion) {
    return FailedPrecondition(path, " speaks PJRT ", api->major_version, ".", api->minor_version,
                              ", and Runnel needs 0.", kOldestMinorVersion, " or a later 0.x");
  }
  const Library library(api);
  RETURN_IF_ERROR(library.Call(pjrt::PluginInitialize{}).status());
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
