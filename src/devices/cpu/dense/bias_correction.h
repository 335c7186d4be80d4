// Takes back most of what rounding a filter loses.
//
// An image's pixels have much in common, so the errors of the weights push all its results the same way, and
// pooling does not average that out. Calibration would correct the bias for a typical mean pixel. This does
// so for each image's own: the errors are kept in 4 bits and multiplied by it, and each window gets as much
// of the product as it holds of that mean. So a window that is unlike the others gets little.
#pragma once

#include "devices/cpu/dense/byte_weights.h"
#include "devices/cpu/dense/conv.h"

namespace runnel::cpu::dense {

class BiasCorrection {
 public:
  // `b` is the filter in bytes.
  static absl::StatusOr<BiasCorrection> Of(Context& context, const BoundConv& conv, const ByteWeights& b,
                                           const Tensor& images);

  int64_t images() const { return terms_.dim(0); }
  // The filter with one image's means and offsets.
  ByteWeights For(int64_t image) const;

 private:
  BiasCorrection(const ByteWeights& b, Tensor terms) : b_(b), terms_(std::move(terms)) {}

  ByteWeights b_;
  Tensor terms_;  // A row for each image.
};

}  // namespace runnel::cpu::dense
