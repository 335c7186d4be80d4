#include "core/variable.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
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
  return value_.has_value() || on_device_ != nullptr;
}

absl::Status Variable::BringToHost() const {
  if (value_.has_value() || on_device_ == nullptr) return absl::OkStatus();
  absl::StatusOr<Tensor> downloaded = on_device_->Download();
  RETURN_IF_ERROR(Within(Cat("variable ", name_, " is on a device"), downloaded.status()));
  value_ = *std::move(downloaded);
  return absl::OkStatus();
}

void Variable::NoteChange() {
  const bool reshaped = value_.has_value() && !Refines(value_.shape(), static_shape_);
  if (reshaped) static_shape_ = Shape::UnknownRank();
  if (frozen_ || reshaped) ++*epoch_;
  changes_ |= std::exchange(frozen_, false);
}

absl::StatusOr<Tensor> Variable::Read() const {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(BringToHost());
  if (!value_.has_value()) return FailedPrecondition("variable ", name_, " is used before it is initialized");
  return value_;
}

absl::Status Variable::Assign(Tensor value) {
  if (value.dtype() != dtype_) {
    return Invalid("variable ", name_, " holds ", dtype_, " and cannot be assigned ", value.dtype());
  }
  std::lock_guard lock(mutex_);
  value_ = std::move(value);
  on_device_ = nullptr;
  NoteChange();
  return absl::OkStatus();
}

absl::Status Variable::Update(FunctionRef<absl::Status(Tensor&)> change) {
  std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(BringToHost());
  on_device_ = nullptr;
  absl::Status status = change(value_);
  NoteChange();
  return status;
}

Tensor Variable::Freeze() {
  std::lock_guard lock(mutex_);
  if (changes_ || !BringToHost().ok() || !value_.has_value()) return {};
  frozen_ = true;
  return value_;
}

void Variable::ForgetShape() {
  std::lock_guard lock(mutex_);
  if (!static_shape_.has_rank()) return;
  static_shape_ = Shape::UnknownRank();
  ++*epoch_;
}

absl::Status WithVariables(std::span<const Tensor> handles,
                           FunctionRef<absl::Status(std::span<VariableCopies>)> use) {
  std::vector<std::shared_ptr<Variable>> variables;
  for (const Tensor& handle : handles) {
    ASSIGN_OR_RETURN(variables.emplace_back(), ObjectOf<Variable>(handle));
  }
  // Everything that takes several of these locks does so in the order of their addresses.
  std::vector<std::shared_ptr<Variable>> ordered = variables;
  std::sort(ordered.begin(), ordered.end());
  if (const auto twice = std::adjacent_find(ordered.begin(), ordered.end()); twice != ordered.end())
    return Invalid("variable ", (*twice)->name(), " is given twice");
  std::vector<std::unique_lock<std::mutex>> locks;
  for (const auto& variable : ordered) locks.emplace_back(variable->mutex_);
  std::vector<VariableCopies> copies;
  for (const auto& variable : variables) copies.push_back({variable->value_, variable->on_device_});
  const absl::Cleanup keep = [&] {
    for (size_t i = 0; i < copies.size(); ++i) {
      variables[i]->value_ = std::move(copies[i].on_host);
      variables[i]->on_device_ = std::move(copies[i].on_device);
      if (copies[i].changed) variables[i]->NoteChange();
    }
  };
  return use(copies);
}

}  // namespace runnel
