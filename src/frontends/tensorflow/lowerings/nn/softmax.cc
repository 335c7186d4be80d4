// Lowerings onto the ops of ops/nn/softmax.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

Values LowerCrossEntropy(SourceNode& node) {
  const Value shape = ShapeOf(EnsureRank(node.input(0) + node.input(1), 2));
  const Value logits = EnsureRank(BroadcastTo(node.input(0), shape), 2);
  const Value labels = EnsureRank(BroadcastTo(node.input(1), shape), 2);
  const Value loss = Reduce(ReduceKind::kSum, labels * -LogSoftmax(logits), {1});
  // TensorFlow's gradient takes each row of labels to sum to one.
  const auto rule = [](Backward& backward) {
    const Value x = backward.input(0), dloss = ExpandDims(backward.cotangent(), 1);
    if (backward.wants(0)) backward.Add(0, dloss * (Softmax(x) - backward.input(1)));
    if (backward.wants(1)) backward.Add(1, dloss * -LogSoftmax(x));
  };
  return {node.builder().WithGradient({logits, labels}, {loss}, rule)[0],
          Softmax(logits) - StopGradient(labels)};
}

// The gradient of each row's loss with respect to its logits.
Value SparseBackprop(Value logits, Value labels) {
  Builder& builder = logits.builder();
  const Value classes = Range(IntScalar(builder, 0), DimOf(logits, 1), IntScalar(builder, 1));
  const Value is_label = Equal(classes, ExpandDims(Cast(labels, DType::kInt64), 1));
  return Softmax(logits) - Cast(is_label, logits.dtype());
}

Values LowerSparseCrossEntropy(SourceNode& node) {
  const Value logits = EnsureRank(node.input(0), 2), labels = EnsureRank(node.input(1), 1);
  CheckSameSize(logits, 0, labels, 0, "there must be one label for each row of logits");
  const Value picked = Gather(LogSoftmax(logits), labels, 1, 1);
  node.builder().KeepErrors(picked);  // It rejects a label that is out of range.
  const auto rule = [](Backward& backward) {
    backward.Add(0,
                 ExpandDims(backward.cotangent(), 1) * SparseBackprop(backward.input(0), backward.input(1)));
  };
  return {node.builder().WithGradient({logits, labels}, {-picked}, rule)[0], SparseBackprop(logits, labels)};
}

Value LowerL2Loss(Value x) {
  RequireDType(x, kFloating);
  return ReduceAll(ReduceKind::kSum, x * x) * 0.5;
}

}  // namespace

void AddSoftmaxLowerings(Lowerings& ops) {
  ops.Lower("Softmax", Softmax);
  ops.Lower("LogSoftmax", LogSoftmax);
  ops.Lower("SoftmaxCrossEntropyWithLogits", LowerCrossEntropy, {.widens = true});
  ops.Lower("SparseSoftmaxCrossEntropyWithLogits", LowerSparseCrossEntropy, {.widens = true});
  ops.Lower("L2Loss", LowerL2Loss, {.widens = true});
}

}  // namespace runnel
