#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "core/object.h"
#include "core/state.h"
#include "runnel/extend/function_ref.h"
#include "runnel/extend/variables.h"
#include "runnel/tensor.h"

namespace runnel {

// A mutable tensor, for both resource and TF1 reference variables. Thread-safe.
//
// Plans assume two things about it: that its shape is the declared one, and, once frozen, that its value
// stays. A change that breaks either raises the session's epoch, which invalidates the plans, and that
// assumption is never made again.
class Variable : public Object {
 public:
  static constexpr std::string_view kKind = "a variable";

  // The session's variable of that name, which is its node's shared_name, or else its node's name.
  static std::shared_ptr<Variable> Named(State& state, const std::string& name, DType dtype,
                                         const Shape& shape);
  Variable(State& state, std::string name, DType dtype, Shape shape);

  std::string_view kind() const override { return kKind; }
  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  Shape static_shape() const;
  bool initialized() const;

  // A snapshot that later changes leave alone, or FAILED_PRECONDITION before the first assignment.
  absl::StatusOr<Tensor> Read() const;
  absl::Status Assign(Tensor value);
  // Lets `change` replace or overwrite the value, under the variable's lock. The tensor has no value before
  // the first assignment, and may be shared with snapshots: call MakeExclusive before writing to it.
  absl::Status Update(FunctionRef<absl::Status(Tensor&)> change);

  // The value, for a plan to treat as a constant; or no value when the variable is known to change.
  Tensor Freeze();
  // Says that an assignment will give it another shape than the declared one.
  void ForgetShape();

 private:
  friend absl::Status WithVariables(std::span<const Tensor>,
                                    FunctionRef<absl::Status(std::span<VariableCopies>)>);

  // These two need the lock.
  absl::Status BringToHost() const;
  void NoteChange();

  const std::string name_;
  const DType dtype_;
  const std::shared_ptr<std::atomic<int64_t>> epoch_;
  mutable std::mutex mutex_;
  Shape static_shape_;
  mutable Tensor value_;  // Absent while only a device has the value.
  std::shared_ptr<const DeviceValue> on_device_;
  bool frozen_ = false;
  bool changes_ = false;
};

}  // namespace runnel
