#include "ops/lists/tensor_array.h"

#include "ops/lists/arithmetic.h"

namespace runnel {

absl::StatusOr<std::shared_ptr<TensorArray>> TensorArray::Create(Context& context, const Options& options,
                                                                 int64_t size) {
  auto array = std::make_shared<TensorArray>(options);
  RETURN_IF_ERROR(array->Resize(context, size));
  return array;
}

absl::Status TensorArray::Resize(Context& context, int64_t size) {
  RETURN_IF_ERROR(list_.Resize(context, size));
  states_.resize(size);
  return absl::OkStatus();
}

absl::Status TensorArray::RequireOpen() const {
  return is_closed_ ? Invalid("the TensorArray is closed") : absl::OkStatus();
}

absl::StatusOr<int64_t> TensorArray::Size() const {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(RequireOpen());
  return list_.size();
}

absl::Status TensorArray::Write(Context& context, std::span<const int64_t> indices,
                                std::span<const Tensor> items) {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(RequireOpen());
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t index = indices[i];
    const Tensor& item = items[i];
    if (item.dtype() != list_.dtype)
      return Invalid("the TensorArray holds ", list_.dtype, ", not ", item.dtype());
    if (options_.dynamic_size && index >= list_.size()) RETURN_IF_ERROR(Resize(context, index + 1));
    RETURN_IF_ERROR(list_.CheckIndex(index));
    RETURN_IF_ERROR(list_.CheckItem(item.shape()));
    if (options_.identical_shapes) list_.element_shape = item.shape();
    ItemState& state = states_[index];
    if (state.is_read) return Invalid("item ", index, " cannot be written, as it has been read");
    if (state.is_written && !options_.is_gradient)
      return Invalid("item ", index, " has already been written");
    ASSIGN_OR_RETURN(list_.items[index], AddTensors(context, list_.items[index], item));
    state = {item.shape(), true};
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorList> TensorArray::Read(Context& context, std::span<const int64_t> indices,
                                             DType dtype) {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(RequireOpen());
  if (dtype != list_.dtype) return Invalid("the TensorArray holds ", list_.dtype, ", not ", dtype);
  TensorList read(dtype, list_.element_shape);
  for (int64_t index : indices) {
    RETURN_IF_ERROR(list_.CheckIndex(index));
    ItemState& state = states_[index];
    if (state.is_read && options_.clear_after_read) {
      return Invalid("item ", index, " was cleared when it was read; the array has clear_after_read set");
    }
    state.is_read = true;
    Tensor& item = list_.items[index];
    read.items.push_back(options_.clear_after_read ? std::move(item) : Tensor(item));
    if (!state.is_written && state.shape.has_rank()) {
      ASSIGN_OR_RETURN(read.items.back(), context.Zeros(dtype, state.shape));
    }
  }
  return read;
}

void TensorArray::Close() {
  std::lock_guard lock(mutex_);
  is_closed_ = true;
  list_.items.clear();
  states_.clear();
}

absl::StatusOr<std::shared_ptr<TensorArray>> TensorArray::Gradient(Context& context,
                                                                   const std::string& source,
                                                                   const Shape& prefix) {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(RequireOpen());
  std::shared_ptr<TensorArray>& gradient = gradients_[source];
  if (gradient != nullptr) return gradient;
  const Options options{
      .dtype = list_.dtype, .element_shape = Concatenate(prefix, list_.element_shape), .is_gradient = true};
  ASSIGN_OR_RETURN(gradient, Create(context, options, list_.size()));
  for (size_t i = 0; i < states_.size(); ++i)
    gradient->states_[i].shape = Concatenate(prefix, states_[i].shape);
  return gradient;
}

}  // namespace runnel
