// A graph of core ops, as passes and devices read it. ops.h defines the ops.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/export.h"
#include "runnel/extend/kernel.h"
#include "runnel/extend/ops.h"
#include "runnel/tensor.h"

namespace runnel {

// What is known of a value before it is computed. Types never lie: every run's value has its type.
struct TensorType {
  DType dtype = DType::kInvalid;
  Shape shape = Shape::UnknownRank();
  // What a handle holds, where that is known: a variable's value, or a list's items as if stacked.
  std::shared_ptr<const TensorType> contents;

  RUNNEL_API bool operator==(const TensorType& other) const;
};

// One output of one node.
struct Edge {
  int node = -1;
  int index = 0;
  bool operator==(const Edge&) const = default;
};

// The node of the user's model that a node came from, for errors and profiles.
struct Origin {
  std::string name;
  std::string op;
};

struct Node {
  // Null for another op.
  template <class T>
  const T* As() const {
    return op.As<T>();
  }

  Op op = OpId::kArg;
  std::vector<Edge> inputs;
  std::vector<TensorType> outputs;
  std::vector<std::shared_ptr<const Graph>> bodies;
  Effect effect = Effect::kNone;
  std::shared_ptr<const Origin> origin;
  std::shared_ptr<const Kernel> kernel;  // The portable one. Null for Arg, Const and any op that has bodies.
};

// Each node comes after its inputs, and the order is a valid one to run them in.
struct RUNNEL_API Graph {
  std::vector<Node> nodes;
  int arg_count = 0;
  std::vector<Edge> results;

  const TensorType& type(Edge edge) const { return nodes[edge.node].outputs[edge.index]; }
  const Tensor* constant(Edge edge) const;  // Null unless the edge comes from a Const.
  std::string ToString() const;             // One line for each node.
};

}  // namespace runnel
