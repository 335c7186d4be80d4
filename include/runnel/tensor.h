// Dense, row-major arrays.
#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/dtype.h"
#include "runnel/export.h"
#include "runnel/shape.h"

namespace runnel {
namespace internal {

// The counted owner of a tensor's elements.
struct Buffer {
  std::atomic<int64_t> references{1};
  void (*destroy)(Buffer*) = nullptr;
  bool writable = true;
};

}  // namespace internal

// Copying a Tensor shares its elements, so write only to one that you made and have not yet handed on.
// Any number of threads may read a tensor, and it may outlive the model that produced it.
class RUNNEL_API Tensor {
 public:
  // No tensor: has_value() is false. If defaulted, `resize` and `{}` would first clear all its bytes.
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default)

  // Numbers are zero and strings empty. Fails when the shape is not static or memory runs out.
  static absl::StatusOr<Tensor> Zeros(DType dtype, Shape shape);

  // Copies `values`, which must have as many elements as `shape`.
  template <ElementType T>
  static absl::StatusOr<Tensor> Copy(std::span<const T> values, Shape shape) {
    absl::StatusOr<Tensor> tensor = ForCopy(kDTypeOf<T>, std::move(shape), values.size());
    if (tensor.ok()) std::copy(values.begin(), values.end(), tensor->mutable_data<T>());
    return tensor;
  }

  // Uses numeric elements where they lie, and never writes to them. They must be aligned for their type and
  // stay unchanged until `owner` is released, which happens when the last tensor that shares them is gone.
  static absl::StatusOr<Tensor> Borrow(DType dtype, Shape shape, std::span<const std::byte> bytes,
                                       std::shared_ptr<const void> owner);

  // For small values: like a std::vector, these two throw std::bad_alloc when memory runs out.
  template <ElementType T>
  static Tensor Scalar(T value) {
    Tensor tensor = Small(kDTypeOf<T>, {});
    *tensor.mutable_data<T>() = std::move(value);
    return tensor;
  }
  template <ElementType T>
  static Tensor Vector(const std::vector<T>& values) {
    Tensor tensor = Small(kDTypeOf<T>, {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
    return tensor;
  }

  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept
      : buffer_(std::exchange(other.buffer_, nullptr)),
        data_(other.data_),
        size_(other.size_),
        dtype_(other.dtype_),
        shape_(std::move(other.shape_)) {}
  Tensor& operator=(const Tensor& other);
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor() {
    if (buffer_ != nullptr) Release();
  }

  bool has_value() const { return buffer_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t size() const { return size_; }  // The number of elements.

  // T must be the dtype's element type.
  template <class T>
  const T* data() const {
    assert(kDTypeOf<T> == dtype_ || !ElementType<T>);
    return static_cast<const T*>(data_);
  }
  template <class T>
  T* mutable_data() {
    assert(kDTypeOf<T> == dtype_ || !ElementType<T>);
    return static_cast<T*>(data_);
  }
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {mutable_data<T>(), static_cast<size_t>(size_)};
  }

  // The memory of a numeric or boolean tensor.
  std::span<const std::byte> bytes() const { return {data<std::byte>(), size_ * ElementSize(dtype_)}; }
  std::span<std::byte> mutable_bytes() { return {mutable_data<std::byte>(), size_ * ElementSize(dtype_)}; }

  // Shares the elements from `offset` on as another shape, which must be static and lie within this tensor.
  Tensor View(Shape shape, int64_t offset = 0) const;

  // True when nothing else shares the elements and they are not borrowed, so they may be overwritten.
  bool is_exclusive() const {
    return buffer_ != nullptr && buffer_->writable &&
           buffer_->references.load(std::memory_order_acquire) == 1;
  }

 private:
  friend class TensorStorage;
  static absl::StatusOr<Tensor> ForCopy(DType dtype, Shape shape, size_t count);
  static Tensor Small(DType dtype, Shape shape);
  void Release() noexcept;

  internal::Buffer* buffer_ = nullptr;
  void* data_ = nullptr;
  int64_t size_ = 0;
  DType dtype_ = DType::kInvalid;
  Shape shape_;
};

}  // namespace runnel
