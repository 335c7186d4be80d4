// A graph of core ops, as passes and devices read it. src/graph/core_ops.h defines the ops.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/export.h"
#include "runnel/extend/attrs.h"
#include "runnel/extend/kernel.h"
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

// How a node touches the world. Nodes that read or write run in the graph's order.
enum class Effect : uint8_t {
  kNone,    // May be folded, merged, moved or dropped.
  kChecks,  // Exists to fail on bad values: pure, but never dropped.
  kReads,   // Reads state, a file or a random stream: never folded or merged, but dropped when unused.
  kWrites,  // Always runs.
};

// The node of the user's model that a node came from, for errors and profiles.
struct Origin {
  std::string name;
  std::string op;
};

struct Graph;

// The structural ops are these; the values that bodies capture from outside are among the node's inputs.
//   Arg    The graph's next argument. Arguments are a graph's first nodes.
//   Const  Attribute "value".
//   Case   Inputs: an int32 scalar, then the arguments of every body. Runs the body with that index, or
//          the last one when there is none.
//   If     The same with a bool scalar, and the bodies {then, else}.
//   While  Bodies {condition, step}. Both take all the inputs. The first outputs.size() inputs are carried:
//          the step gives their next values. The others are the same in every iteration.
struct Node {
  std::string_view op;
  Attrs attrs;
  std::vector<Edge> inputs;
  std::vector<TensorType> outputs;
  std::vector<std::shared_ptr<const Graph>> bodies;
  Effect effect = Effect::kNone;
  std::shared_ptr<const Origin> origin;
  std::shared_ptr<const Kernel> kernel;  // The portable one. Null for a structural op.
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
