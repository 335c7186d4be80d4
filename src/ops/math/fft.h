// Discrete Fourier transforms of any length, in O(n log n).
#pragma once

#include <memory>

#include "ops/math/lines.h"
#include "runnel/extend/ops.h"

namespace runnel {

// The tables for one kind, length and precision. Many threads may use it at once.
class FourierPlan {
 public:
  // `precision` is float32 or float64, and `length` is positive.
  static absl::StatusOr<std::shared_ptr<const FourierPlan>> Make(Context& context, FourierKind kind,
                                                                 DType precision, int64_t length);
  virtual ~FourierPlan() = default;

  // Transforms the start of each line of x, which must be long enough, into a whole line of `out`.
  virtual absl::Status Run(Context& context, const Tensor& x, const Lines& from, Tensor& out,
                           const Lines& to) const = 0;
};

}  // namespace runnel
