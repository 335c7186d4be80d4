// Lowerings onto the ops of ops/nn/top_k.cc.
#include <algorithm>
#include <numeric>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// The values and their positions.
Values Top(Value x, Value k, bool smallest) {
  const Value indices = Apply(op::TopIndices{smallest}, {x, k});
  return {Gather(x, indices, x.rank() - 1, std::max(x.rank() - 1, 0)), indices};
}

// The order is always sorted, which the attribute "sorted" allows either way.
Values LowerTopK(SourceNode& node) {
  const Value k = node.op() == "TopK" ? IntScalar(node.builder(), node.Int("k")) : node.input(1);
  const Values top = Top(node.input(0), k, false);
  return {top[0], Cast(top[1], node.output_dtypes()[1])};
}

// Exact, as TensorFlow's is on the CPU.
Values LowerApproxTopK(SourceNode& node) {
  const Value x = node.input(0);
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const int axis = OrThrow(ResolveAxis(node.Int("reduction_dimension"), x.rank()));
  std::swap(order[axis], order.back());
  const Values top =
      Top(Transpose(x, order), IntScalar(node.builder(), node.Int("k")), !node.Bool("is_max_k"));
  return {Transpose(top[0], order), Cast(Transpose(top[1], order), DType::kInt32)};
}

Value LowerNthElement(SourceNode& node) {
  const Value x = node.input(0), n = Cast(EnsureRank(node.input(1), 0), DType::kInt64);
  const Value nth = Gather(Top(x, n + 1, !node.Bool("reverse"))[0], n, -1);
  // Elements that tie for the place share its gradient.
  return node.builder().WithGradient({x}, {nth}, [](Backward& backward) {
    const Value ties =
        Cast(Equal(backward.input(0), ExpandDims(backward.output(), -1)), backward.output().dtype());
    backward.Add(0, ties / Reduce(ReduceKind::kSum, ties, {-1}, true) * ExpandDims(backward.cotangent(), -1));
  })[0];
}

// Whether fewer than k predictions beat the target's. A target out of range, or a row that is not finite,
// fails.
Value LowerInTopK(SourceNode& node) {
  const Value predictions = EnsureRank(node.input(0), 2);
  const Value targets = Cast(EnsureRank(node.input(1), 1), DType::kInt64);
  CheckSameSize(predictions, 0, targets, 0, "there must be one target for each row of predictions");
  Builder& builder = node.builder();
  const Value k = node.op() == "InTopK" ? IntScalar(builder, node.Int("k"))
                                        : Cast(EnsureRank(node.input(2), 0), DType::kInt64);
  const Value classes = Range(IntScalar(builder, 0), DimOf(predictions, 1), IntScalar(builder, 1));
  const Value is_target = Equal(classes, ExpandDims(targets, 1));
  const Value own = Reduce(ReduceKind::kSum, KeepWhere(is_target, predictions), {1}, true);
  const Value beaten_by = Reduce(ReduceKind::kSum, Cast(Greater(predictions, own), DType::kInt64), {1});
  const Value is_valid =
      And(Reduce(ReduceKind::kMax, is_target, {1}), Reduce(ReduceKind::kMin, IsFinite(predictions), {1}));
  return And(is_valid, Less(beaten_by, k));
}

}  // namespace

void AddTopKLowerings(Lowerings& ops) {
  const LowerOptions needs_rank = {.needs = {.ranks = true}};
  ops.Lower("TopK", LowerTopK, needs_rank);
  ops.Lower("TopKV2", LowerTopK, needs_rank);
  ops.Lower("ApproxTopK", LowerApproxTopK, needs_rank);
  ops.Lower("NthElement", LowerNthElement, needs_rank);
  ops.Lower("InTopK", LowerInTopK);
  ops.Lower("InTopKV2", LowerInTopK);
}

}  // namespace runnel
