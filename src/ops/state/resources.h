// What the ops on variables and on tables share.
#pragma once

#include <string>
#include <string_view>

#include "core/object.h"
#include "core/variable.h"
#include "graph/source_node.h"

namespace runnel {

// The shared_name by which TensorFlow's eager mode asks for a resource that nothing else can name.
inline constexpr std::string_view kAnonymousName = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

// The name under which the session keeps a node's resource.
inline std::string SharedName(const SourceNode& node) {
  const std::string& shared = node.String("shared_name");
  const std::string& name = shared.empty() ? node.name() : shared;
  const std::string& container = node.String("container");
  return container.empty() || container == "localhost" ? name : Cat(container, "::", name);
}

// The outputs of an op that changes the variable at input 0: the reference again, or none for a resource.
inline Values UpdatedReference(const SourceNode& node) {
  return node.output_dtypes().empty() ? Values{} : Values{node.input(0)};
}

// A resource other than a variable that DestroyResourceOp can empty.
class Destructible : public Object {
 public:
  virtual void Destroy() = 0;
};

// Lets `change` overwrite the value of the variable behind `handle`, under its lock. The value has that dtype
// and is shared with nothing.
absl::Status UpdateInPlace(Context& context, const Tensor& handle, DType dtype,
                           FunctionRef<absl::Status(Tensor&)> change);

}  // namespace runnel
