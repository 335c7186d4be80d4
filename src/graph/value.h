#pragma once

#include <string_view>
#include <vector>

#include "runnel/extend/graph.h"

namespace runnel {

class Builder;
struct PendingNode;

// A tensor of a graph that is being built. Valid while its Builder lives; core_ops.h computes with it.
class Value {
 public:
  Value() = default;
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;  // The same output of the same node.

  Builder& builder() const;
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return shape().rank(); }  // -1 when unknown.
  const Tensor* constant() const;              // Null unless the value is known already.

  // The node that computes it, for rewrites that look at their inputs.
  const Op& op() const;
  template <class T>
  const T* As() const {
    return op().As<T>();
  }
  const std::vector<Value>& inputs() const;
  int index() const { return index_; }

 private:
  friend class Builder;
  Value(const PendingNode* entry, int index) : node_(entry), index_(index) {}

  const PendingNode* node_ = nullptr;
  int index_ = 0;
};

using Values = std::vector<Value>;

}  // namespace runnel
