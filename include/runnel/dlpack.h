// Exchanging tensors with NumPy, PyTorch and others, without a copy. Include <dlpack/dlpack.h> for the
// struct.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;  // From DLPack 1.0 on.

namespace runnel {

// Shares a numeric or boolean tensor's elements until the receiver calls the deleter. The receiver must not
// write to them: they may be a model's weights. They are aligned to 64 bytes, as TensorFlow demands, so those
// of a small tensor or of a view may be copied.
RUNNEL_API absl::StatusOr<DLManagedTensor*> ToDlPack(const Tensor& tensor);
// The same with flags that say whether the elements are read-only, or a copy.
RUNNEL_API absl::StatusOr<DLManagedTensorVersioned*> ToDlPackVersioned(const Tensor& tensor);

// Takes a tensor in host memory, and calls its deleter when done with it, which is at once after an error.
// Elements that are not dense, row-major and aligned are copied; others are borrowed, and never written to.
RUNNEL_API absl::StatusOr<Tensor> FromDlPack(DLManagedTensor* managed);
RUNNEL_API absl::StatusOr<Tensor> FromDlPackVersioned(DLManagedTensorVersioned* managed);

}  // namespace runnel
