#include "core/variable.h"

#include "core/shapes.h"

namespace runnel {

std::shared_ptr<Variable> Variable::Named(State& state, const std::string& name, DType dtype,
                                          const Shape& shape) {
  return state.FindOrCreate<Variable>(name,
                                      [&] { return std::make_shared<Variable>(state, name, dtype, shape); });
}

Variable::Variable(State& state, std::string name, DType dtype, Shape shape)
    : name_(std::move(name)), dtype_(dtype), epoch_(state.epoch_counter()), static_shape_(std::move(shape)) {}

Shape Variable::static_shape() const {
  std::lock_guard lock(mutex_);
  return static_shape_;
}

bool Variable::initialized() const {
  std::lock_guard lock(mutex_);
  return value_.has_value();
}

absl::StatusOr<Tensor> Variable::Read() const {
  std::lock_guard lock(mutex_);
  if (!value_.has_value()) return FailedPrecondition("variable ", name_, " is used before it is initialized");
  return value_;
}

absl::Status Variable::Assign(Tensor value) {
  if (value.dtype() != dtype_) {
    return Invalid("variable ", name_, " holds ", dtype_, " and cannot be assigned ", value.dtype());
  }
  return Update([&](Tensor& held) {
    held = std::move(value);
    return absl::OkStatus();
  });
}

absl::Status Variable::Update(FunctionRef<absl::Status(Tensor&)> change) {
  std::lock_guard lock(mutex_);
  absl::Status status = change(value_);
  const bool reshaped = value_.has_value() && !Refines(value_.shape(), static_shape_);
  if (reshaped) static_shape_ = Shape::UnknownRank();
  if (frozen_ || reshaped) ++*epoch_;
  changes_ |= std::exchange(frozen_, false);
  return status;
}

Tensor Variable::Freeze() {
  std::lock_guard lock(mutex_);
  if (changes_ || !value_.has_value()) return {};
  frozen_ = true;
  return value_;
}

void Variable::ForgetShape() {
  std::lock_guard lock(mutex_);
  if (!static_shape_.has_rank()) return;
  static_shape_ = Shape::UnknownRank();
  ++*epoch_;
}

}  // namespace runnel
