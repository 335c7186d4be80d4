// Convolutions that are computed on codes.
#pragma once

#include "devices/cpu/dense/byte_weights.h"
#include "devices/cpu/dense/conv.h"

namespace runnel::cpu::dense {

// False for a layer that stays float32. The method depends on an image's size, and never on the batch.
absl::StatusOr<bool> ConvolveBytes(Context& context, const BoundConv& conv, float grid_step,
                                   const Tensor& images, float* out);

// Whether a pointwise layer gains more from codes than from being fused with a depthwise one.
bool RepaysRunningAlone(const Context& context, const BoundConv& conv);

// These take a survey of the filter. The first has tiles of two a side in bytes, and of four in shorts.
absl::Status RunByteWinograd(Context& context, const BoundConv& conv, const ByteWeights& filter,
                             const Tensor& images, float* out);
absl::Status RunShortLines(Context& context, const BoundConv& conv, const ByteWeights& filter,
                           const Tensor& images, float* out);

}  // namespace runnel::cpu::dense
