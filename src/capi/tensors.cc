#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "capi/objects.h"

namespace runnel::capi {
namespace {

bool IsHandle(DType dtype) { return dtype == DType::kResource || dtype == DType::kVariant; }

// Null unless `data` has room for the shape.
TF_Tensor* Wrap(TF_DataType dtype, const int64_t* sizes, int rank, std::shared_ptr<void> data, size_t size) {
  if (rank < 0) return nullptr;
  Shape shape(std::span(sizes, rank));
  const size_t width = TF_DataTypeSize(dtype);
  if (!shape.is_static() || (width > 0 && shape.num_elements() > size / width)) return nullptr;
  return new TF_Tensor{dtype, std::move(shape), std::move(data), size};
}

}  // namespace

absl::StatusOr<Tensor> FromC(const TF_Tensor& tensor, bool may_borrow) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeFromTensorFlow(tensor.dtype));
  if (IsHandle(dtype)) return Unimplemented("a ", dtype, " cannot be fed through the C library");
  const bool is_text = dtype == DType::kString;
  const size_t count = tensor.shape.num_elements(), width = is_text ? sizeof(TF_TString) : ElementSize(dtype);
  if (tensor.size / width < count)
    return Invalid(tensor.size, " bytes are too few for ", dtype, tensor.shape);
  const std::span bytes(static_cast<const std::byte*>(tensor.data.get()), count * width);
  if (may_borrow && !is_text && reinterpret_cast<uintptr_t>(bytes.data()) % width == 0) {
    return Tensor::Borrow(dtype, tensor.shape, bytes, tensor.data);
  }
  ASSIGN_OR_RETURN(Tensor copy, Tensor::Zeros(dtype, tensor.shape));
  if (!is_text) {
    std::copy(bytes.begin(), bytes.end(), copy.mutable_bytes().begin());
    return copy;
  }
  const auto* from = static_cast<const TF_TString*>(tensor.data.get());
  for (std::string& text : copy.mutable_values<std::string>()) {
    text.assign(TF_StringGetDataPointer(from), TF_StringGetSize(from));
    ++from;
  }
  return copy;
}

absl::StatusOr<std::unique_ptr<TF_Tensor>> ToC(Tensor tensor) {
  if (IsHandle(tensor.dtype()))
    return Unimplemented("a ", tensor.dtype(), " cannot be fetched through the C library");
  auto result =
      std::make_unique<TF_Tensor>(TF_Tensor{static_cast<TF_DataType>(tensor.dtype()), tensor.shape()});
  if (tensor.dtype() == DType::kString) {
    const size_t count = tensor.size();
    auto* texts = new TF_TString[count]();
    result->data.reset(texts, [count](TF_TString* owned) {
      for (TF_TString& text : std::span(owned, count)) TF_StringDealloc(&text);
      delete[] owned;
    });
    result->size = count * sizeof(TF_TString);
    for (const std::string& text : tensor.values<std::string>())
      TF_StringCopy(texts++, text.data(), text.size());
    return result;
  }
  // The caller may write to what it gets.
  if (!tensor.is_exclusive()) {
    ASSIGN_OR_RETURN(Tensor copy, Tensor::Zeros(tensor.dtype(), tensor.shape()));
    std::copy(tensor.bytes().begin(), tensor.bytes().end(), copy.mutable_bytes().begin());
    tensor = std::move(copy);
  }
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  result->data = {owner, owner->mutable_bytes().data()};
  result->size = owner->bytes().size();
  return result;
}

}  // namespace runnel::capi

size_t TF_DataTypeSize(TF_DataType dtype) {
  const absl::StatusOr<runnel::DType> known = runnel::DTypeFromTensorFlow(dtype);
  return known.ok() && !runnel::capi::IsHandle(*known) && *known != runnel::DType::kString
             ? runnel::ElementSize(*known)
             : 0;
}

TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* sizes, int rank, void* data, size_t size,
                        void (*deallocator)(void* data, size_t size, void* argument), void* argument) {
  const auto release = [=](void* /*data*/) {
    if (deallocator != nullptr) deallocator(data, size, argument);
  };
  return runnel::capi::Wrap(dtype, sizes, rank, {data, release}, size);
}

TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* sizes, int rank, size_t size) {
  constexpr size_t kAlignment = 64;
  void* data = nullptr;
  if (posix_memalign(&data, kAlignment, std::max<size_t>(size, 1)) != 0) return nullptr;
  // Zeros are empty strings.
  if (dtype == static_cast<TF_DataType>(runnel::DType::kString)) std::memset(data, 0, size);
  return runnel::capi::Wrap(dtype, sizes, rank, {data, std::free}, size);
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* /*tensor*/) { return nullptr; }  // Callers must be ready for a no.
void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }
TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor->dtype; }
int TF_NumDims(const TF_Tensor* tensor) { return tensor->shape.rank(); }
int64_t TF_Dim(const TF_Tensor* tensor, int axis) { return tensor->shape[axis]; }
int64_t TF_TensorElementCount(const TF_Tensor* tensor) { return tensor->shape.num_elements(); }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->size; }
void* TF_TensorData(const TF_Tensor* tensor) { return tensor->data.get(); }

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to, const int64_t* sizes,
                          int rank, TF_Status* status) {
  runnel::capi::Report(status, [&] {
    const std::unique_ptr<TF_Tensor> view(runnel::capi::Wrap(dtype, sizes, rank, from->data, from->size));
    const size_t width = TF_DataTypeSize(dtype), old_width = TF_DataTypeSize(from->dtype);
    if (view == nullptr || (dtype != from->dtype && width * old_width == 0) ||
        view->shape.num_elements() * std::max<size_t>(width, 1) !=
            from->shape.num_elements() * std::max<size_t>(old_width, 1)) {
      return runnel::Invalid("the bytes of a tensor of shape ", from->shape,
                             " do not make one of that type and shape");
    }
    *to = *view;
    return absl::OkStatus();
  });
}
