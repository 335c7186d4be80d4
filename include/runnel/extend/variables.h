// Keeping variables on a device between runs. The host downloads one only when something there needs it.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/function_ref.h"
#include "runnel/tensor.h"

namespace runnel {

// A variable's value in a device's memory.
class RUNNEL_API DeviceValue {
 public:
  virtual ~DeviceValue() = default;
  virtual absl::StatusOr<Tensor> Download() const = 0;
};

// The copies of one variable's value. Each is current or absent, and both are absent before it is
// initialised.
struct VariableCopies {
  Tensor on_host;
  std::shared_ptr<const DeviceValue> on_device;
  bool changed =
      false;  // Set it after giving the variable another value, which must be of its declared type.
};

// Lets `use` read and replace the copies of distinct variables, under their locks. What it leaves is kept,
// even if it fails.
RUNNEL_API absl::Status WithVariables(std::span<const Tensor> handles,
                                      FunctionRef<absl::Status(std::span<VariableCopies>)> use);

}  // namespace runnel
