// The list of devices, which holds the processor alone, and libraries of ops.
#include <unistd.h>

#include "capi/objects.h"

struct TF_DeviceList {};

namespace {

bool CheckDevice(int index, TF_Status* status) {
  runnel::capi::Report(
      status, [&] { return index == 0 ? absl::OkStatus() : runnel::Invalid("there is no device ", index); });
  return index == 0;
}

}  // namespace

TF_DeviceList* TF_SessionListDevices(TF_Session* /*session*/, TF_Status* status) {
  return TFE_ContextListDevices(nullptr, status);
}

TF_DeviceList* TFE_ContextListDevices(TFE_Context* /*context*/, TF_Status* status) {
  *status = {};
  return new TF_DeviceList;
}

void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }
int TF_DeviceListCount(const TF_DeviceList* /*list*/) { return 1; }

const char* TF_DeviceListName(const TF_DeviceList* /*list*/, int index, TF_Status* status) {
  return CheckDevice(index, status) ? runnel::capi::kCpuDevice : nullptr;
}

const char* TF_DeviceListType(const TF_DeviceList* /*list*/, int index, TF_Status* status) {
  return CheckDevice(index, status) ? "CPU" : nullptr;
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* /*list*/, int index, TF_Status* status) {
  return CheckDevice(index, status) ? sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) : -1;
}

TF_Library* TF_LoadLibrary(const char* path, TF_Status* status) {
  runnel::capi::Report(status, [&] {
    return runnel::Unimplemented(path, ": a library of ops for TensorFlow needs TensorFlow's C++ runtime");
  });
  return nullptr;
}

void TF_DeleteLibraryHandle(TF_Library* /*library*/) {}
