// What the ops on variables and on tables share.
#pragma once

#include <string>
#include <string_view>

#include "core/object.h"
#include "core/variable.h"
#include "graph/core_ops.h"

namespace runnel {

// The shared_name by which TensorFlow's eager mode asks for a resource that nothing else can name.
inline constexpr std::string_view kAnonymousName = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

// A resource other than a variable that DestroyResourceOp can empty.
class Destructible : public Object {
 public:
  virtual void Destroy() = 0;
};

// Lets `change` overwrite the value of the variable behind `handle`, under its lock. The value has that dtype
// and is shared with nothing.
absl::Status UpdateInPlace(Context& context, const Tensor& handle, DType dtype,
                           FunctionRef<absl::Status(Tensor&)> change);

// Reads the variable, if it is known to hold that dtype. Otherwise gives a null Value.
inline Value ReadIfHolds(Value handle, DType dtype) {
  const TensorType* contents = handle.type().contents.get();
  return contents != nullptr && contents->dtype == dtype ? ReadVariable(handle, dtype) : Value();
}

}  // namespace runnel
