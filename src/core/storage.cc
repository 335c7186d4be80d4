#include "core/storage.h"

#include <cstdlib>
#include <cstring>
#include <new>

#include "core/dtypes.h"
#include "core/limits.h"
#include "core/object.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel {
namespace {

// Lies at the start of its block, before the elements.
struct OwnedBuffer : internal::Buffer {
  Allocator* allocator = nullptr;
  size_t block_size = 0;
  int64_t count = 0;
  std::atomic<size_t> characters{0};  // That the allocator was charged for.
  DType dtype = DType::kInvalid;
  bool was_counted = false;

  absl::Status Charge(size_t more) {
    if (more == 0 || allocator == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(Within("the characters of strings", allocator->Charge(more)));
    characters.fetch_add(more, std::memory_order_relaxed);
    return absl::OkStatus();
  }

  void* elements() { return reinterpret_cast<std::byte*>(this) + Allocator::kAlignment; }
};
static_assert(sizeof(OwnedBuffer) <= Allocator::kAlignment);

void DestroyOwned(internal::Buffer* buffer) {
  auto* owned = static_cast<OwnedBuffer*>(buffer);
  if (owned->dtype == DType::kString) {
    std::destroy_n(static_cast<std::string*>(owned->elements()), owned->count);
    if (owned->characters > 0) owned->allocator->Refund(owned->characters);
  } else if (kHandles.contains(owned->dtype)) {
    std::destroy_n(static_cast<Handle*>(owned->elements()), owned->count);
  }
  if (owned->allocator == nullptr) {
    Allocator::SystemFree({owned, owned->block_size});
  } else {
    owned->allocator->Free({owned, owned->block_size});
  }
}

struct BorrowedBuffer : internal::Buffer {
  std::shared_ptr<const void> owner;
};

// Past this, sums of sizes could overflow, and no machine has the memory.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

absl::StatusOr<int64_t> CountElements(DType dtype, const Shape& shape) {
  const auto element_size = static_cast<int64_t>(ElementSize(dtype));
  if (element_size == 0) return Invalid("a tensor cannot have dtype ", dtype);
  if (shape.rank() > kMaxRank) return Exhausted("rank ", shape.rank(), " is above the limit of ", kMaxRank);
  if (!shape.has_rank()) return Invalid("a tensor cannot have shape ", shape);
  // An empty tensor's other sizes are bounded too, so that no stride overflows.
  int64_t bytes = element_size;
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0) return Invalid("a tensor cannot have shape ", shape);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) || bytes > kMaxBytes) {
      return Exhausted("a tensor of ", dtype, shape, " is too large for any memory");
    }
    count *= size;
  }
  return count;
}

}  // namespace

absl::StatusOr<Tensor> TensorStorage::Allocate(Allocator* allocator, DType dtype, Shape shape) {
  ASSIGN_OR_RETURN(const int64_t count, CountElements(dtype, shape));
  Allocator::Block block{nullptr, Allocator::kAlignment + count * ElementSize(dtype)};
  if (allocator != nullptr) {
    absl::StatusOr<Allocator::Block> granted = allocator->Allocate(block.size);
    if (!granted.ok()) return Within(Cat("a tensor of ", dtype, shape), granted.status());
    block = *granted;
  } else if (block.memory = Allocator::SystemAllocate(block.size); block.memory == nullptr) {
    return Exhausted("there is no memory for a tensor of ", dtype, shape);
  }
  auto* buffer = new (block.memory) OwnedBuffer;
  buffer->destroy = DestroyOwned;
  buffer->allocator = allocator;
  buffer->block_size = block.size;
  buffer->count = count;
  buffer->dtype = dtype;
  if (dtype == DType::kString) {
    std::uninitialized_default_construct_n(static_cast<std::string*>(buffer->elements()), count);
  } else if (kHandles.contains(dtype)) {
    std::uninitialized_default_construct_n(static_cast<Handle*>(buffer->elements()), count);
  }
  Tensor tensor;
  tensor.buffer_ = buffer;
  tensor.data_ = buffer->elements();
  tensor.size_ = count;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  return tensor;
}

absl::StatusOr<Tensor> TensorStorage::Zeros(Allocator* allocator, DType dtype, Shape shape) {
  absl::StatusOr<Tensor> tensor = Allocate(allocator, dtype, std::move(shape));
  if (tensor.ok() && kPlain.contains(dtype)) std::memset(tensor->data_, 0, tensor->bytes().size());
  return tensor;
}

Tensor TensorStorage::Reinterpret(const Tensor& tensor, DType dtype, Shape shape) {
  Tensor view = tensor;
  view.dtype_ = dtype;
  view.size_ = shape.num_elements();
  view.shape_ = std::move(shape);
  return view;
}

void TensorStorage::CopyStrings(std::span<const std::string> from, std::string* to, const Tensor& owner) {
  size_t growth = 0;
  for (size_t i = 0; i < from.size(); ++i)
    growth += std::max(from[i].size(), to[i].capacity()) - to[i].capacity();
  // Strings cannot be borrowed.
  if (absl::Status charged = static_cast<OwnedBuffer*>(owner.buffer_)->Charge(growth); !charged.ok()) {
    throw OverBudget(std::move(charged));
  }
  // Padding copies mostly empty strings, for which assignment is still a call.
  for (size_t i = 0; i < from.size(); ++i) {
    if (!from[i].empty() || !to[i].empty()) to[i] = from[i];
  }
}

absl::Status TensorStorage::CountCharacters(const Tensor& strings) {
  auto* buffer = static_cast<OwnedBuffer*>(strings.buffer_);
  if (!strings.is_exclusive() || std::exchange(buffer->was_counted, true)) return absl::OkStatus();
  const size_t inside = std::string().capacity();
  size_t total = 0;
  for (const std::string& text : strings.values<std::string>()) total += text.capacity() - inside;
  return buffer->Charge(total - std::min<size_t>(total, buffer->characters));
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype, Shape shape) {
  return TensorStorage::Zeros(nullptr, dtype, std::move(shape));
}

absl::StatusOr<Tensor> Tensor::ForCopy(DType dtype, Shape shape, size_t count) {
  if (shape.num_elements() != static_cast<int64_t>(count)) {
    return Invalid(count, " values do not fill shape ", shape);
  }
  return TensorStorage::Allocate(nullptr, dtype, std::move(shape));
}

Tensor Tensor::Small(DType dtype, Shape shape) {
  absl::StatusOr<Tensor> tensor = TensorStorage::Allocate(nullptr, dtype, std::move(shape));
  if (!tensor.ok()) throw std::bad_alloc();
  return *std::move(tensor);
}

absl::StatusOr<Tensor> Tensor::Borrow(DType dtype, Shape shape, std::span<const std::byte> bytes,
                                      std::shared_ptr<const void> owner) {
  if (!kPlain.contains(dtype)) return Invalid("elements of dtype ", dtype, " cannot be borrowed");
  ASSIGN_OR_RETURN(const int64_t count, CountElements(dtype, shape));
  if (bytes.size() != count * ElementSize(dtype)) {
    return Invalid(bytes.size(), " bytes do not fill a tensor of ", dtype, shape);
  }
  if (count == 0) return Zeros(dtype, std::move(shape));
  if (reinterpret_cast<uintptr_t>(bytes.data()) % ElementSize(RealPartOf(dtype)) != 0) {
    return Invalid("the memory is not aligned for ", dtype);
  }
  auto* buffer = new BorrowedBuffer;
  buffer->destroy = [](internal::Buffer* borrowed) { delete static_cast<BorrowedBuffer*>(borrowed); };
  buffer->writable = false;
  buffer->owner = std::move(owner);
  Tensor tensor;
  tensor.buffer_ = buffer;
  tensor.data_ = const_cast<std::byte*>(bytes.data());
  tensor.size_ = count;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor::Tensor(const Tensor& other)
    : buffer_(other.buffer_),
      data_(other.data_),
      size_(other.size_),
      dtype_(other.dtype_),
      shape_(other.shape_) {
  if (buffer_ != nullptr) buffer_->references.fetch_add(1, std::memory_order_relaxed);
}

Tensor& Tensor::operator=(const Tensor& other) { return *this = Tensor(other); }

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  // `other` may lie inside the buffer that this releases, so the old value goes last.
  Tensor old;
  internal::Buffer* incoming = std::exchange(other.buffer_, nullptr);
  old.buffer_ = std::exchange(buffer_, incoming);
  data_ = other.data_;
  size_ = other.size_;
  dtype_ = other.dtype_;
  shape_ = std::move(other.shape_);
  return *this;
}

void Tensor::Release() noexcept {
  // A sole owner needs no atomic write.
  if (buffer_->references.load(std::memory_order_acquire) == 1 ||
      buffer_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    buffer_->destroy(buffer_);
  }
}

Tensor Tensor::View(Shape shape, int64_t offset) const {
  Tensor view = *this;
  view.size_ = shape.num_elements();
  assert(view.size_ >= 0 && offset >= 0 && offset + view.size_ <= size_);
  view.shape_ = std::move(shape);
  view.data_ = static_cast<std::byte*>(data_) + offset * ElementSize(dtype_);
  return view;
}

}  // namespace runnel
