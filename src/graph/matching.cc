#include "runnel/extend/matching.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/hash_map.h"
#include "core/shapes.h"

namespace runnel {
namespace {

// A group stops growing here, which keeps matching linear in the graph's size.
constexpr size_t kLargestGroup = 96;

}  // namespace

UseIndex::UseIndex(const Graph& graph) : graph_(graph), taken_(graph.nodes.size()) {
  for (int id = 0; id < size(); ++id) {
    first_output_.push_back(users_.size());
    users_.resize(users_.size() + node(id).outputs.size());
    for (const Edge input : node(id).inputs) users_[first_output_[input.node] + input.index].push_back(id);
  }
  for (const Edge result : graph.results)
    users_[first_output_[result.node] + result.index].push_back(kResult);
}

std::vector<Edge> UseIndex::OutputsOf(std::span<const int> nodes) const {
  const auto is_outside = [&](int user) { return !std::binary_search(nodes.begin(), nodes.end(), user); };
  std::vector<Edge> outputs;
  for (const int id : nodes) {
    for (int index = 0; index < std::ssize(node(id).outputs); ++index) {
      const std::vector<int>& all = users({id, index});
      if (std::any_of(all.begin(), all.end(), is_outside)) outputs.push_back({id, index});
    }
  }
  return outputs;
}

void UseIndex::MarkTaken(std::span<const int> nodes) {
  for (const int id : nodes) taken_[id] = true;
}

std::optional<float> NodeGroup::Scalar(Edge edge, Edge operand) const {
  const Tensor* value = constant(edge);
  if (value == nullptr || value->dtype() != DType::kFloat32 || value->size() != 1 ||
      value->rank() > std::max(shape(operand).rank(), 0)) {
    return std::nullopt;
  }
  return *value->data<float>();
}

bool NodeGroup::Has(int id) const { return std::find(nodes_.begin(), nodes_.end(), id) != nodes_.end(); }

bool NodeGroup::IsFree(int id) const {
  return id != UseIndex::kResult && !uses_->is_taken(id) && node(id).effect == Effect::kNone &&
         (node(id).kernel != nullptr || node(id).op.traits().composite) && node(id).outputs.size() == 1 &&
         !Has(id);
}

bool NodeGroup::IsShapeUse(int user) const {
  return ignores_shapes_ && IsFree(user) && node(user).op == OpId::kShape;
}

std::vector<int> NodeGroup::Users(Edge edge) const {
  std::vector<int> users = uses_->users(edge);
  std::erase_if(users, [&](int user) { return IsShapeUse(user); });
  return users;
}

int NodeGroup::SoleUser(Edge edge) const {
  const std::vector<int> users = Users(edge);
  return nodes_.size() < kLargestGroup && users.size() == 1 && IsFree(users[0]) ? users[0] : -1;
}

bool NodeGroup::IsPrivate(Edge edge, OpId op) const {
  return nodes_.size() < kLargestGroup && node(edge.node).op == op && IsFree(edge.node) &&
         Users(edge).size() == 1;
}

int NodeGroup::AddInput(Edge edge) {
  inputs_.push_back(edge);
  return static_cast<int>(inputs_.size()) - 1;
}

MatrixLayout NodeGroup::TakeTransposes(Edge& operand, bool transposed) {
  Axes order;
  while (IsPrivate(operand, OpId::kTranspose)) {
    const std::optional<Axes> inner = PermutationOf(graph(), node(operand.node));
    if (!inner || (!order.empty() && order.size() != inner->size())) break;
    for (int64_t& axis : order) axis = (*inner)[axis];
    if (order.empty()) order = *inner;
    Take(operand.node);
    operand = node(operand.node).inputs[0];
  }
  return {std::move(order), transposed};
}

void NodeGroup::TakeAncestors(Edge edge, const NodeGroup& within) {
  if (!within.Has(edge.node)) {
    AddInput(edge);
  } else if (!Has(edge.node)) {
    Take(edge.node);
    for (const Edge input : node(edge.node).inputs) TakeAncestors(input, within);
  }
}

std::vector<NodeGroup> NodeGroup::ShapeGroups(Edge output) const {
  std::vector<NodeGroup> groups;
  for (const int id : nodes_) {
    if (id == output.node) continue;
    for (const int user : uses_->users({id, 0})) {
      if (!IsShapeUse(user)) continue;
      NodeGroup& group = groups.emplace_back(*uses_);
      group.Take(user);
      group.TakeAncestors({id, 0}, *this);
    }
  }
  return groups;
}

std::shared_ptr<const Graph> Extract(const Graph& graph, std::vector<int> nodes, std::span<const Edge> inputs,
                                     std::span<const Edge> outputs) {
  auto part = std::make_shared<Graph>();
  HashMap<std::pair<int, int>, Edge> moved;
  const auto append = [&](int id, Node node) {
    const auto position = static_cast<int>(part->nodes.size());
    for (int index = 0; index < std::ssize(node.outputs); ++index) moved[{id, index}] = {position, index};
    part->nodes.push_back(std::move(node));
  };
  const auto find = [&](Edge edge) {
    if (!moved.contains({edge.node, edge.index})) append(edge.node, graph.nodes[edge.node]);
    return moved.at({edge.node, edge.index});
  };
  for (const Edge input : inputs) {
    moved.try_emplace({input.node, input.index}, Edge{part->arg_count++, 0});
    part->nodes.push_back({.op = OpId::kArg, .outputs = {graph.type(input)}});
  }
  std::sort(nodes.begin(), nodes.end());
  for (const int id : nodes) {
    Node node = graph.nodes[id];
    for (Edge& input : node.inputs) input = find(input);
    append(id, std::move(node));
  }
  for (const Edge output : outputs) part->results.push_back(find(output));
  return part;
}

std::optional<Axes> PermutationOf(const Graph& graph, const Node& transpose) {
  Axes order = transpose.As<op::Transpose>()->perm;
  const int rank = graph.type(transpose.inputs[0]).shape.rank();
  if (std::ssize(order) != rank) return std::nullopt;
  // The op has checked that it is a permutation.
  for (int64_t& axis : order) axis += axis < 0 ? rank : 0;
  return order;
}

bool SumsNarrowFactors(const op::MatMul& product, DType factors) {
  if (product.accumulator == DType::kFloat32) return kHalves.contains(factors);
  return product.accumulator == DType::kInt32 &&
         (DType::kInt8 | DType::kUInt8 | DType::kInt16).contains(factors);
}

bool HasConstantWeights(const Graph& graph, const Node& product) {
  const Tensor* weights = graph.constant(product.inputs[1]);
  if (weights == nullptr || weights->rank() < 2 || weights->size() == 0 ||
      product.As<op::MatMul>()->transpose_a)
    return false;
  const int rank = weights->rank();
  return SizeOfAxes(weights->shape(), 0, rank - 2) == 1 &&
         (rank == 2 || rank <= graph.type(product.inputs[0]).shape.rank());
}

}  // namespace runnel
