// Moving tensors to and from a PJRT client's devices.
#pragma once

#include "devices/tpu/library.h"
#include "runnel/extend/graph.h"

namespace runnel::tpu {

// It may return before the elements are read, in which case the handle keeps the tensor.
enum class Timing : uint8_t { kAtOnce, kInBackground };
absl::StatusOr<Handle> Upload(const Library& library, void* client, void* device, const Tensor& tensor,
                              Timing timing = Timing::kAtOnce);

// Fills `tensor`, which has the buffer's type.
absl::StatusOr<Tensor> Download(const Library& library, void* buffer, absl::StatusOr<Tensor> tensor);

}  // namespace runnel::tpu
