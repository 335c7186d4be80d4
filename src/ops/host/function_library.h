// The functions of a model's file, as the ops that hold one see them. Its front end implements this.
#pragma once

#include <memory>
#include <string_view>

#include "graph/value.h"
#include "runnel/extend/attrs.h"

namespace runnel {
namespace proto {
class FunctionDef;
class GraphDef;
}  // namespace proto

// Immutable and thread-safe. Constants borrow the proto's bytes, and so keep it alive.
class FunctionLibrary {
 public:
  virtual ~FunctionLibrary() = default;

  virtual const std::shared_ptr<const proto::GraphDef>& shared_proto() const = 0;
  const proto::GraphDef& proto() const { return *shared_proto(); }
  virtual const proto::FunctionDef* FindFunction(std::string_view name) const = 0;
  // Builds a call of one of these functions, in line. Throws.
  virtual Values Call(Builder& builder, const SourceFunction& function, const Values& args) const = 0;
};

}  // namespace runnel
