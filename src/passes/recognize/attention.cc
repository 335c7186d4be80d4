// Two products around a softmax, with the scaling, masks and transposes that libraries put between them.
#include <algorithm>
#include <numeric>

#include "core/shapes.h"
#include "passes/recognize/patterns.h"

namespace runnel {
namespace {

constexpr int kMostSteps = 6;

using Step = op::Attention::Step;

std::optional<Step> MatchStep(NodeGroup& group, int id, Edge scores) {
  const Node& node = group.node(id);
  const auto position = std::find(node.inputs.begin(), node.inputs.end(), scores) - node.inputs.begin();
  std::optional<Step::Kind> kind;
  if (node.op == OpId::kAdd) kind = Step::Kind::kAdd;
  if (node.op == OpId::kMul) kind = Step::Kind::kMultiply;
  if (node.op == OpId::kSub && position == 0) kind = Step::Kind::kSubtract;
  if (node.op == OpId::kDiv && position == 0) kind = Step::Kind::kDivide;
  if (node.op == OpId::kSelect) kind = position == 1 ? Step::Kind::kReplaceUnless : Step::Kind::kReplaceIf;
  if (!kind) return std::nullopt;
  const bool selects = node.op == OpId::kSelect;
  const Edge operand = node.inputs[(selects ? 3 : 1) - position];
  // An operand that widens the scores would send every run down the slow path.
  const Shape &before = group.shape(scores), &after = group.shape({id, 0});
  if (before.rank() != after.rank()) return std::nullopt;
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (before[axis] == 1 && Known(after[axis]) && after[axis] != 1) return std::nullopt;
  }
  group.Take(id);
  return Step{*kind, group.AddInput(operand), selects ? group.AddInput(node.inputs[0]) : -1};
}

bool SwapsLastAxes(const NodeGroup& group, int transpose) {
  const std::optional<std::vector<int64_t>> order = PermutationOf(group.graph(), group.node(transpose));
  if (!order || order->size() < 2) return false;
  std::vector<int64_t> swap(order->size());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap.end()[-1], swap.end()[-2]);
  return *order == swap;
}

// The scores from their product to the softmax.
struct Scoring {
  int product;
  bool swapped;  // The product is keys times queries, and is transposed.
  std::vector<Step> steps;
};

std::optional<Scoring> MatchScoring(NodeGroup& group, Edge scores, int steps_left) {
  const int id = scores.node;
  const Node& node = group.node(id);
  if (!group.IsPrivate(scores, node.op.id())) return std::nullopt;
  if (node.op == OpId::kMatMul) {
    if (HasConstantWeights(group.graph(), node)) return std::nullopt;  // Those are better packed once.
    group.Take(id);
    return Scoring{id, false};
  }
  if (node.op == OpId::kTranspose) {
    std::optional<Scoring> scoring =
        SwapsLastAxes(group, id) ? MatchScoring(group, node.inputs[0], 0) : std::nullopt;
    if (!scoring) return std::nullopt;
    group.Take(id);
    scoring->swapped = !scoring->swapped;
    return scoring;
  }
  if (steps_left == 0 || node.inputs.size() > 3) return std::nullopt;
  for (const Edge input : node.inputs) {
    if (group.graph().type(input).dtype != DType::kFloat32) continue;
    NodeGroup trial = group;
    const std::optional<Step> step = MatchStep(trial, id, input);
    std::optional<Scoring> scoring = step ? MatchScoring(trial, input, steps_left - 1) : std::nullopt;
    if (!scoring) continue;
    scoring->steps.push_back(*step);
    group = trial;
    return scoring;
  }
  return std::nullopt;
}

// Takes the Transposes before one input of a product, and gives what they read.
Edge TakeFactor(NodeGroup& group, int product, int input, bool swapped, MatrixLayout& layout) {
  const op::MatMul& parameters = *group.node(product).As<op::MatMul>();
  Edge edge = group.node(product).inputs[input];
  layout =
      group.TakeTransposes(edge, (input == 0 ? parameters.transpose_a : parameters.transpose_b) != swapped);
  return edge;
}

// Takes a Transpose of the result that keeps its rows whole, as merging the heads does.
Edge TakeResultOrder(NodeGroup& group, Edge result, Axes& result_order) {
  const int user = group.SoleUser(result);
  if (user < 0 || group.node(user).op != OpId::kTranspose) return result;
  const std::optional<Axes> order = PermutationOf(group.graph(), group.node(user));
  if (!order || order->empty() || order->back() != std::ssize(*order) - 1) return result;
  group.Take(user);
  result_order = *order;
  return {user, 0};
}

}  // namespace

std::optional<Match> MatchAttention(const UseIndex& uses, int softmax) {
  NodeGroup group(uses);
  if (!group.IsFree(softmax)) return std::nullopt;
  group.IgnoreShapeUses();
  group.Take(softmax);
  // The queries, keys and values are found last, but come first.
  for (int i = 0; i < 3; ++i) group.AddInput({});
  const std::optional<Scoring> scoring = MatchScoring(group, group.node(softmax).inputs[0], kMostSteps);
  if (!scoring) return std::nullopt;

  op::Attention attention{.before_softmax = scoring->steps};
  Edge weights = {softmax, 0};
  int user = group.SoleUser(weights);
  for (; user >= 0 && group.node(user).op != OpId::kMatMul; user = group.SoleUser(weights)) {
    const std::optional<Step> step = MatchStep(group, user, weights);
    if (!step || attention.after_softmax.size() == kMostSteps) return std::nullopt;
    attention.after_softmax.push_back(*step);
    weights = {user, 0};
  }
  if (user < 0 || group.node(user).inputs[0] != weights || group.node(user).As<op::MatMul>()->transpose_a)
    return std::nullopt;
  group.Take(user);

  std::vector<Edge> inputs = group.inputs();
  const auto [product, swapped, steps] = *scoring;
  inputs[0] = TakeFactor(group, product, swapped ? 1 : 0, swapped, attention.queries);
  inputs[1] = TakeFactor(group, product, swapped ? 0 : 1, swapped, attention.keys);
  inputs[2] = TakeFactor(group, user, 1, false, attention.values);
  const auto is_float32 = [&](Edge edge) { return group.graph().type(edge).dtype == DType::kFloat32; };
  if (!std::all_of(inputs.begin(), inputs.begin() + 3, is_float32)) return std::nullopt;
  const Edge output = TakeResultOrder(group, {user, 0}, attention.result_order);
  return Match{std::move(attention), group.nodes(), std::move(inputs), {output}, group.ShapeGroups(output)};
}

}  // namespace runnel
