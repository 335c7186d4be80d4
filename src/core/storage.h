// Making tensors, beyond what the public API offers.
#pragma once

#include <span>
#include <string>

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

  // The characters of long strings lie outside their tensor's block, and count against its budget from when
  // one of these sees them. The first copies to elements of `owner`, and throws OverBudget. The second is for
  // a tensor that a kernel has just filled by other means.
  static void CopyStrings(std::span<const std::string> from, std::string* to, const Tensor& owner);
  static absl::Status CountCharacters(const Tensor& strings);
};

}  // namespace runnel
