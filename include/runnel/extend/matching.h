// Tools for finding patterns in a graph, which Runnel's passes and devices share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runnel/extend/graph.h"

namespace runnel {

// Who uses each value of a graph, and which nodes earlier matches have taken. The graph must outlive it.
class RUNNEL_API UseIndex {
 public:
  static constexpr int kResult = -1;  // As a user: the value is one of the graph's results.

  explicit UseIndex(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const Node& node(int id) const { return graph_.nodes[id]; }
  int size() const { return static_cast<int>(graph_.nodes.size()); }
  // With an entry for each use, in the graph's order.
  const std::vector<int>& users(Edge edge) const { return users_[first_output_[edge.node] + edge.index]; }
  // The values of `nodes`, which are sorted, that anything else uses.
  std::vector<Edge> OutputsOf(std::span<const int> nodes) const;

  bool is_taken(int node) const { return taken_[node]; }
  void MarkTaken(std::span<const int> nodes);

 private:
  const Graph& graph_;
  std::vector<size_t> first_output_;  // Each node's place in `users_`.
  std::vector<std::vector<int>> users_;
  std::vector<bool> taken_;
};

// Nodes that a matcher gathers, and the values that they read. It marks nothing, so a copy can try a match
// and be dropped.
class RUNNEL_API NodeGroup {
 public:
  explicit NodeGroup(const UseIndex& uses) : uses_(&uses) {}

  const UseIndex& uses() const { return *uses_; }
  const Graph& graph() const { return uses_->graph(); }
  const Node& node(int id) const { return uses_->node(id); }
  const Shape& shape(Edge edge) const { return graph().type(edge).shape; }
  const Tensor* constant(Edge edge) const { return graph().constant(edge); }
  // The value of a float32 constant with one element, which leaves the shape of `operand` as it is.
  std::optional<float> Scalar(Edge edge, Edge operand) const;

  // From now on a Shape node is no use of a value, since ShapeGroups can answer it without the elements. Only
  // MatMul, Transpose, Reshape, Softmax and ops that broadcast may then be taken.
  void IgnoreShapeUses() { ignores_shapes_ = true; }
  bool ignores_shapes() const { return ignores_shapes_; }
  // For each Shape node of a value that the group hides, that node and then the members that lead to it.
  std::vector<NodeGroup> ShapeGroups(Edge output) const;

  std::vector<int> Users(Edge edge) const;  // An entry for each use.
  // Whether a node is pure, has one output, is no branch or loop, and is neither taken nor in this group.
  bool IsFree(int id) const;
  // The free node that is the only use of `edge`, or -1.
  int SoleUser(Edge edge) const;
  // Whether a free node of that op computes `edge`, for one use alone.
  bool IsPrivate(Edge edge, OpId op) const;

  void Take(int id) { nodes_.push_back(id); }
  // Returns its position. Each use has its own, so that a tensor with two uses is never taken to be
  // exclusive.
  int AddInput(Edge edge);
  // Takes the Transposes that only a product reads `operand` through, and moves `operand` to before them.
  MatrixLayout TakeTransposes(Edge& operand, bool transposed);

  const std::vector<int>& nodes() const { return nodes_; }
  const std::vector<Edge>& inputs() const { return inputs_; }

 private:
  bool Has(int id) const;
  bool IsShapeUse(int user) const;
  void TakeAncestors(Edge edge, const NodeGroup& within);

  const UseIndex* uses_;
  std::vector<int> nodes_;
  std::vector<Edge> inputs_;
  bool ignores_shapes_ = false;
};

// `nodes` as a graph of their own, from `inputs` to `outputs`. All else that they read must be constants.
RUNNEL_API std::shared_ptr<const Graph> Extract(const Graph& graph, std::vector<int> nodes,
                                                std::span<const Edge> inputs, std::span<const Edge> outputs);

// A Transpose's permutation with no negative axis, or nothing when it does not fit the input's rank.
RUNNEL_API std::optional<Axes> PermutationOf(const Graph& graph, const Node& transpose);

// Whether a MatMul is a dense layer: plain rows times one constant matrix.
RUNNEL_API bool HasConstantWeights(const Graph& graph, const Node& product);
// Whether it sums 16-bit floats as float32, or integers that fit int16 as int32. With a constant matrix of
// those, it stays narrow even after the pass "widen".
RUNNEL_API bool SumsNarrowFactors(const op::MatMul& product, DType factors);

}  // namespace runnel
