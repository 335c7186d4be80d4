// Lowerings onto the ops of ops/array/sparse/sets.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

Sparse Combine(std::string_view kind, const Sparse& a, const Sparse& b) {
  const Value outer_shape = SubVector(a.shape, 0, -1);
  CheckSame(outer_shape, SubVector(b.shape, 0, -1));
  const Value groups = LeadingColumns(Concat({a.indices, b.indices}, 0));
  const Value values = Concat({a.values, b.values}, 0);
  const Values result =
      values.builder().AddHost("SetOperation", {groups, values, DimOf(a.values, 0)}, {{"kind", kind}});
  const Value widest = Maximum(ReduceAll(ReduceKind::kMax, result[1] + 1), 0);
  return {Concat({Gather(groups, result[0]), ExpandDims(result[1], 1)}, 1), Gather(values, result[0]),
          Concat({outer_shape, Flatten(widest)}, 0)};
}

Sparse DenseSets(Value x) {
  return {Where(Fill(ShapeOf(x), x.builder().Const(Tensor::Scalar(true)))), Flatten(x), ShapeOf(x)};
}

Sparse SparseSets(const SourceNode& node, int first) {
  Sparse x = Sparse::Of(node.inputs(), first).InRange();
  if (node.Bool("validate_indices")) x.indices = EnsureOrdered(x.indices);
  return x;
}

Value LowerSetSize(SourceNode& node) {
  const Sparse x = SparseSets(node, 0);
  const Sparse distinct = Combine("union", x, x);
  const Value ones = Fill(ShapeOf(distinct.values), IntScalar(node.builder(), 1, DType::kInt32));
  return ScatterNd(ScatterKind::kAdd, Zeros(SubVector(x.shape, 0, -1), DType::kInt32),
                   LeadingColumns(distinct.indices), ones);
}

Value LowerEditDistance(SourceNode& node) {
  const Sparse guess = Sparse::Of(node.inputs(), 0);
  const Sparse truth = Sparse::Of(node.inputs(), 3);
  const Value groups = LeadingColumns(Concat({guess.indices, truth.indices}, 0));
  const Value ids = Distinct(Concat({guess.values, truth.values}, 0)).ids;
  const Values found = node.builder().AddHost("SequenceDistances", {groups, ids, DimOf(guess.values, 0)},
                                              {{"normalize", node.Bool("normalize")}});
  const Value shape = SubVector(Maximum(guess.shape, truth.shape), 0, -1);
  return ScatterNd(ScatterKind::kSet, Zeros(shape, DType::kFloat32), Gather(groups, found[1]), found[0]);
}

}  // namespace

void AddSparseSetsLowerings(Lowerings& ops) {
  ops.Lower("DenseToDenseSetOperation", [](SourceNode& node) {
    return Combine(node.String("set_operation"), DenseSets(node.input(0)), DenseSets(node.input(1))).parts();
  });
  ops.Lower("DenseToSparseSetOperation", [](SourceNode& node) {
    return Combine(node.String("set_operation"), DenseSets(node.input(0)), SparseSets(node, 1)).parts();
  });
  ops.Lower("SparseToSparseSetOperation", [](SourceNode& node) {
    return Combine(node.String("set_operation"), SparseSets(node, 0), SparseSets(node, 3)).parts();
  });
  ops.Lower("SetSize", LowerSetSize);
  ops.Lower("EditDistance", LowerEditDistance);
}

}  // namespace runnel
