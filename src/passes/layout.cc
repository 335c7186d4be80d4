#include <algorithm>
#include <numeric>

#include "graph/core_ops.h"
#include "graph/op_kernel.h"
#include "graph/replace.h"
#include "passes/passes.h"

namespace runnel {
namespace {

// {0, 3, 1, 2} for rank 4.
Axes ToChannelsFirst(int rank) {
  Axes perm(rank);
  std::iota(perm.begin() + 2, perm.end(), 1);
  perm[1] = rank - 1;
  return perm;
}

// {0, 2, 3, 1} for rank 4.
Axes ToChannelsLast(int rank) {
  Axes perm(rank);
  std::iota(perm.begin() + 1, perm.end(), 2);
  perm.back() = 1;
  return perm;
}

// Rank 3 is left out: there the same transpose is how attention swaps its last two axes.
bool MakesChannelsFirst(const Op& op) {
  const auto* transpose = op.As<op::Transpose>();
  return transpose != nullptr && transpose->perm.size() >= 4 &&
         transpose->perm == ToChannelsFirst(static_cast<int>(transpose->perm.size()));
}

bool WasChannelsLast(Value x) { return MakesChannelsFirst(x.op()) && x.rank() >= 4; }

// An operand that broadcasts against a channels-first tensor of that rank, for a channels-last one.
Value AsChannelsLast(Value x, int rank) {
  if (x.rank() == 0) return x;
  while (x.rank() < rank) x = ExpandDims(x, 0);
  return Transpose(x, ToChannelsLast(rank));
}

std::optional<Values> SinkTransposes(const Node& node, const Values& inputs) {
  const auto transposed = std::find_if(inputs.begin(), inputs.end(), WasChannelsLast);
  if (transposed == inputs.end() || KernelOf(node) == nullptr) return std::nullopt;
  const int rank = transposed->rank();
  const Axes back = ToChannelsFirst(rank);
  const auto is_axis = [&](int64_t axis) { return axis >= -rank && axis < rank; };
  const auto moved_axis = [&](int64_t axis) { return back[axis < 0 ? axis + rank : axis]; };
  Builder& builder = transposed->builder();

  if (node.op == OpId::kPad && transposed == inputs.begin() && inputs[1].shape() == Shape{rank, 2}) {
    const Value paddings = Gather(inputs[1], IntsConst(builder, ToChannelsLast(rank)));
    return Values{Transpose(Pad(AsChannelsLast(inputs[0], rank), paddings, inputs[2]), back)};
  }
  if (node.op == OpId::kReduce && node.As<op::Reduce>()->keep_dims) {
    Axes axes = node.As<op::Reduce>()->axes;
    if (!std::all_of(axes.begin(), axes.end(), is_axis)) return std::nullopt;
    std::transform(axes.begin(), axes.end(), axes.begin(), moved_axis);
    const ReduceKind kind = node.As<op::Reduce>()->kind;
    return Values{Transpose(Reduce(kind, AsChannelsLast(inputs[0], rank), axes, true), back)};
  }

  const bool is_concat = node.op == OpId::kConcat && is_axis(node.As<op::Concat>()->axis);
  if (!is_concat && !node.op.traits().elementwise) return std::nullopt;
  // An invalid node is left alone, so that its error shows the shapes that the user knows.
  const auto fits = [&](Value input) {
    return is_concat ? input.rank() == rank : input.rank() >= 0 && input.rank() <= rank;
  };
  if (node.outputs[0].shape.rank() != rank || !std::all_of(inputs.begin(), inputs.end(), fits))
    return std::nullopt;
  Values moved;
  for (Value input : inputs) moved.push_back(AsChannelsLast(input, rank));
  const Value result = is_concat ? Concat(moved, moved_axis(node.As<op::Concat>()->axis))
                                 : builder.Replay(node, moved).front();
  return Values{Transpose(result, back)};
}

}  // namespace

absl::StatusOr<GraphPtr> ConvertLayout(const GraphPtr& graph, Context& context) {
  if (!AnyNode(*graph, [](const Node& node) { return MakesChannelsFirst(node.op); })) return graph;
  return Rebuild(*graph, context,
                 [](const Node& node, const Values& inputs) { return SinkTransposes(node, inputs); });
}

}  // namespace runnel
