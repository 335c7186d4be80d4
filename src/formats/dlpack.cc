#include "runnel/dlpack.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/dtypes.h"
#include "core/limits.h"
#include "core/shapes.h"
#include "core/status.h"
#include "core/storage.h"
#include "formats/dlpack_versioned.h"

namespace runnel {
namespace {

constexpr uint8_t kBoolCode = 6;  // Named from DLPack 0.8 on.

struct DlPackType {
  DType dtype;
  uint8_t code;
};
constexpr std::array<DlPackType, 15> kDlPackTypes = {{{DType::kBool, kBoolCode},
                                                      {DType::kInt8, kDLInt},
                                                      {DType::kInt16, kDLInt},
                                                      {DType::kInt32, kDLInt},
                                                      {DType::kInt64, kDLInt},
                                                      {DType::kUInt8, kDLUInt},
                                                      {DType::kUInt16, kDLUInt},
                                                      {DType::kUInt32, kDLUInt},
                                                      {DType::kUInt64, kDLUInt},
                                                      {DType::kFloat16, kDLFloat},
                                                      {DType::kFloat32, kDLFloat},
                                                      {DType::kFloat64, kDLFloat},
                                                      {DType::kBFloat16, kDLBfloat},
                                                      {DType::kComplex64, kDLComplex},
                                                      {DType::kComplex128, kDLComplex}}};

uint8_t BitsOf(DType dtype) { return static_cast<uint8_t>(8 * ElementSize(dtype)); }

absl::StatusOr<DType> DTypeOf(DLDataType type) {
  for (const DlPackType& kind : kDlPackTypes) {
    if (type.lanes == 1 && kind.code == type.code && BitsOf(kind.dtype) == type.bits) return kind.dtype;
  }
  return Invalid("no dtype has DLPack's code ", type.code, ", ", type.bits, " bits and ", type.lanes,
                 " lanes");
}

template <class Managed>
struct Exported {
  Tensor tensor;
  Dims sizes;
  Dims strides;
  Managed managed = {};
};

// The tensor, or a copy whose elements are aligned.
absl::StatusOr<Tensor> Aligned(const Tensor& tensor) {
  if (reinterpret_cast<uintptr_t>(tensor.bytes().data()) % Allocator::kAlignment == 0) return tensor;
  const auto least = static_cast<int64_t>(Allocator::kAlignedSize / ElementSize(tensor.dtype()));
  ASSIGN_OR_RETURN(Tensor copy,
                   TensorStorage::Allocate(nullptr, tensor.dtype(), {std::max(tensor.size(), least)}));
  std::copy(tensor.bytes().begin(), tensor.bytes().end(), copy.mutable_bytes().begin());
  return copy.View(tensor.shape());
}

template <class Managed>
absl::StatusOr<Managed*> Export(const Tensor& tensor) {
  const auto* kind = std::find_if(kDlPackTypes.begin(), kDlPackTypes.end(),
                                  [&](const DlPackType& each) { return each.dtype == tensor.dtype(); });
  if (!tensor.has_value() || kind == kDlPackTypes.end())
    return Invalid("DLPack cannot hold a ", tensor.dtype(), " tensor");
  ASSIGN_OR_RETURN(Tensor aligned, Aligned(tensor));
  auto* exported = new Exported<Managed>{
      std::move(aligned), {tensor.shape().begin(), tensor.shape().end()}, RowMajorStrides(tensor.shape())};
  Managed& managed = exported->managed;
  managed.dl_tensor = {.data = exported->tensor.mutable_bytes().data(),
                       .device = {kDLCPU, 0},
                       .ndim = tensor.rank(),
                       .dtype = {kind->code, BitsOf(tensor.dtype()), 1},
                       .shape = exported->sizes.data(),
                       .strides = exported->strides.data()};
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* self) { delete static_cast<Exported<Managed>*>(self->manager_ctx); };
  return &managed;
}

template <class Managed>
std::shared_ptr<Managed> OwnerOf(Managed* managed) {
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

void Gather(const std::byte* from, const Dims& strides, Tensor& to) {
  const auto width = static_cast<int64_t>(ElementSize(to.dtype()));
  for (int64_t index = 0; index < to.size(); ++index) {
    int64_t offset = 0, rest = index;
    for (int axis = to.rank() - 1; axis >= 0; rest /= to.dim(axis--))
      offset += rest % to.dim(axis) * strides[axis];
    std::memcpy(to.mutable_bytes().data() + index * width, from + offset * width, width);
  }
}

absl::StatusOr<Tensor> Import(const DLTensor& given, const std::shared_ptr<const void>& owner) {
  if (given.device.device_type != kDLCPU && given.device.device_type != kDLCUDAHost) {
    return Invalid("the DLPack tensor is on device type ", static_cast<int>(given.device.device_type),
                   ", not in host memory");
  }
  if (given.ndim < 0 || given.ndim > kMaxRank) return Invalid("the DLPack tensor has rank ", given.ndim);
  ASSIGN_OR_RETURN(const DType dtype, DTypeOf(given.dtype));
  const Shape shape(std::span(given.shape, given.ndim));
  if (shape.num_elements() <= 0) return Tensor::Zeros(dtype, shape);

  const std::byte* first = static_cast<const std::byte*>(given.data) + given.byte_offset;
  Dims strides = RowMajorStrides(shape);
  bool is_usable = reinterpret_cast<uintptr_t>(first) % ElementSize(RealPartOf(dtype)) == 0;
  for (int axis = 0; given.strides != nullptr && axis < given.ndim; ++axis) {
    if (std::exchange(strides[axis], given.strides[axis]) != given.strides[axis] && shape[axis] > 1)
      is_usable = false;
  }
  if (is_usable) {
    const size_t size = MultiplyDims(shape.num_elements(), static_cast<int64_t>(ElementSize(dtype)));
    return Tensor::Borrow(dtype, shape, {first, size}, owner);
  }
  ASSIGN_OR_RETURN(Tensor copy, TensorStorage::Allocate(nullptr, dtype, shape));
  Gather(first, strides, copy);
  return copy;
}

}  // namespace

absl::StatusOr<DLManagedTensor*> ToDlPack(const Tensor& tensor) {
  return Catching([&] { return Export<DLManagedTensor>(tensor); });
}

absl::StatusOr<DLManagedTensorVersioned*> ToDlPackVersioned(const Tensor& tensor) {
  ASSIGN_OR_RETURN(DLManagedTensorVersioned * managed,
                   Catching([&] { return Export<DLManagedTensorVersioned>(tensor); }));
  managed->version = {kDlPackMajorVersion, 0};
  managed->flags = managed->dl_tensor.data == tensor.bytes().data() ? kDlPackReadOnly : kDlPackIsCopied;
  return managed;
}

absl::StatusOr<Tensor> FromDlPack(DLManagedTensor* managed) {
  if (managed == nullptr) return Invalid("the DLPack tensor is null");
  return Catching([&] { return Import(managed->dl_tensor, OwnerOf(managed)); });
}

absl::StatusOr<Tensor> FromDlPackVersioned(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) return Invalid("the DLPack tensor is null");
  return Catching([&]() -> absl::StatusOr<Tensor> {
    const std::shared_ptr<const void> owner = OwnerOf(managed);
    // Another major version keeps only the deleter in its place.
    if (managed->version.major != kDlPackMajorVersion)
      return Unimplemented("the DLPack tensor has version ", managed->version.major, ", not ",
                           kDlPackMajorVersion);
    return Import(managed->dl_tensor, owner);
  });
}

}  // namespace runnel
