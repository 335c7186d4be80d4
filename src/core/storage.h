// Making tensors, beyond what the public API offers.
#pragma once

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {

class TensorStorage {
 public:
  // Numbers are left unset. With a null allocator the memory is the system's, outside any budget.
  static absl::StatusOr<Tensor> Allocate(Allocator* allocator, DType dtype, Shape shape);
  static absl::StatusOr<Tensor> Zeros(Allocator* allocator, DType dtype, Shape shape);
  // For a few elements, outside any budget. Throws std::bad_alloc.
  static Tensor Small(DType dtype, Shape shape) { return Tensor::Small(dtype, std::move(shape)); }
  // The same bytes as another plain dtype and a shape of as many bytes. They must be aligned for it.
  static Tensor Reinterpret(const Tensor& tensor, DType dtype, Shape shape);
};

}  // namespace runnel
