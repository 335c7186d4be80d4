// The version, statuses and buffers.
#include <cstdlib>
#include <cstring>

#include "capi/objects.h"

absl::Status runnel::capi::Fill(TF_Buffer& buffer, std::string_view bytes) {
  if (buffer.data != nullptr) return Invalid("the TF_Buffer to fill is not empty");
  void* copy = std::malloc(bytes.size() + 1);
  if (copy == nullptr) return Exhausted("the process ran out of memory");
  bytes.copy(static_cast<char*>(copy), bytes.size());
  buffer = {copy, bytes.size(), [](void* data, size_t /*size*/) { std::free(data); }};
  return absl::OkStatus();
}

// The last release that had packages; some programs read the first two numbers.
const char* TF_Version() { return "2.18.0+runnel." RUNNEL_VERSION; }

TF_Status* TF_NewStatus() { return new TF_Status; }
void TF_DeleteStatus(TF_Status* status) { delete status; }
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  *status = {code, code == 0 ? "" : message};
}
TF_Code TF_GetCode(const TF_Status* status) { return status->code; }
const char* TF_Message(const TF_Status* status) { return status->message.c_str(); }

TF_Buffer* TF_NewBuffer() { return new TF_Buffer{}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t size) {
  std::unique_ptr<TF_Buffer> buffer(TF_NewBuffer());
  return runnel::capi::Fill(*buffer, {static_cast<const char*>(bytes), size}).ok() ? buffer.release()
                                                                                   : nullptr;
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer != nullptr && buffer->data_deallocator != nullptr) {
    buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  }
  delete buffer;
}
