// The sums and zeros that gradients make of the tensors inside variants.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/extend/context.h"

namespace runnel {

absl::StatusOr<Tensor> ZerosLikeTensor(Context& context, const Tensor& tensor);
// Of one dtype and shape. A tensor with no value, or a variant with no handle, counts as zeros.
absl::StatusOr<Tensor> AddTensors(Context& context, const Tensor& a, const Tensor& b);

}  // namespace runnel
