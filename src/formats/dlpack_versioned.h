// DLPack's versioned struct, which Debian's header is too old to have.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace runnel {

inline constexpr uint32_t kDlPackMajorVersion = 1;
inline constexpr uint64_t kDlPackReadOnly = 1, kDlPackIsCopied = 2;

}  // namespace runnel
