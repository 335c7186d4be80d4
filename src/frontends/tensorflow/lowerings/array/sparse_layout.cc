// Lowerings onto the ops of ops/array/sparse/layout.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

Value LowerSparseToDense(SourceNode& node) {
  const Value shape = OfRank(node.input(1), 1);
  // A scalar or a vector of indices addresses a vector.
  Value indices = Int64(node.input(0));
  const Value sizes = Concat({ShapeOf(indices), IntsConst(node.builder(), {1, 1})}, 0);
  indices = Reshape(indices, SubVector(sizes, 0, 2));
  if (node.Bool("validate_indices")) indices = EnsureOrdered(indices);
  const Value values = BroadcastTo(node.input(2), Flatten(DimOf(indices, 0)));
  return ScatterNd(ScatterKind::kSet, Fill(shape, OfRank(node.input(3), 0)), indices, values);
}

Values FillEmptyRows(Value indices, Value values, Value row_count, Value filler) {
  const Values filled = indices.builder().AddHost("FillEmptyRows", {indices, row_count});
  const Value fillers = Fill(Flatten(DimOf(filled[0], 0)), OfRank(filler, 0));
  return {filled[0], ScatterRows(ScatterKind::kSet, fillers, filled[2], values), filled[1], filled[2]};
}

Values LowerRaggedFillEmptyRows(SourceNode& node) {
  Values filled = FillEmptyRows(ExpandDims(node.input(0), 1), node.input(1),
                                Flatten(OfRank(node.input(2), 0)), node.input(3));
  filled[0] = Flatten(filled[0]);
  return filled;
}

Values LowerFillEmptyRowsGrad(Value places, Value dy) {
  const Value of_values = Gather(OfRank(dy, 1), OfRank(places, 1));
  return {of_values,
          ReduceAll(ReduceKind::kSum, ScatterRows(ScatterKind::kSet, dy, places, ZerosLike(of_values)))};
}

Sparse SliceSparse(const Sparse& x, Value begin, Value size) {
  const Value zero = ScalarLike(begin, 0);
  const Value shifted = x.indices - begin;
  const Value within = Reduce(ReduceKind::kMin, And(GreaterEqual(shifted, zero), Less(shifted, size)), {1});
  return Sparse{shifted, x.values, Minimum(size, Maximum(x.shape - begin, zero))}.Select(PositionsOf(within));
}

Values LowerSparseSlice(SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 0);
  const Value begin = Reshape(node.input(3), ShapeOf(x.shape));
  const Value size = Reshape(node.input(4), ShapeOf(x.shape));
  Check(GreaterEqual(Minimum(begin, size), ScalarLike(size, 0)), "start and size cannot be negative");
  return SliceSparse(x, begin, size).parts();
}

// The first parts are one longer, when they cannot all be equal.
Values LowerSparseSplit(SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 1);
  const int64_t count = node.Int("num_split");
  const Value along = AxisMask(x.shape, OfRank(node.input(0), 0));
  const Value parts = IntScalar(node.builder(), count);
  Check(Or(Not(along), LessEqual(parts, x.shape)), Cat("the axis is too short for ", count, " parts"));
  Values outputs(3 * count);
  Value begin = ZerosLike(x.shape);
  for (int64_t i = 0; i < count; ++i) {
    const Value size = Select(along, (x.shape + IntScalar(node.builder(), count - 1 - i)) / parts, x.shape);
    const Sparse part = SliceSparse(x, begin, size);
    outputs[i] = part.indices;
    outputs[count + i] = part.values;
    outputs[2 * count + i] = part.shape;
    begin = Select(along, begin + size, begin);
  }
  return outputs;
}

Values LowerSparseConcat(SourceNode& node) {
  const Values shapes = node.list("shapes");
  Require(!shapes.empty(), "there is nothing to concatenate");
  Values indices = node.list("indices");
  const Values values = node.list("values");
  const Value along = AxisMask(shapes[0], IntScalar(node.builder(), node.Int("concat_dim")));
  Value offset = ZerosLike(shapes[0]);
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Sparse part = Sparse::Of(indices[i], values[i], shapes[i]);
    if (i > 0) CheckSameBut(along, shapes[0], part.shape);
    indices[i] = part.indices + offset;
    offset = Select(along, offset + part.shape, offset);
  }
  return Sparse{Concat(indices, 0), Concat(values, 0), Select(along, offset, shapes[0])}.Ordered().parts();
}

}  // namespace

void AddSparseLayoutLowerings(Lowerings& ops) {
  ops.Lower("SparseToDense", LowerSparseToDense);
  ops.Lower("SparseReorder", [](SourceNode& node) {
    const Sparse ordered = Sparse::Of(node.inputs(), 0).Ordered();
    return Values{ordered.indices, ordered.values};
  });
  ops.Lower("SparseFillEmptyRows", [](SourceNode& node) {
    const Sparse x = Sparse::Of(node.inputs(), 0);
    return FillEmptyRows(x.indices, x.values, Flatten(Gather(x.shape, IntScalar(node.builder(), 0))),
                         node.input(3));
  });
  ops.Lower("RaggedFillEmptyRows", LowerRaggedFillEmptyRows);
  ops.Lower("SparseFillEmptyRowsGrad", LowerFillEmptyRowsGrad);
  ops.Lower("RaggedFillEmptyRowsGrad", LowerFillEmptyRowsGrad);
  ops.Lower("SparseSlice", LowerSparseSlice);
  ops.Lower("SparseSplit", LowerSparseSplit);
  ops.Lower("SparseConcat", LowerSparseConcat);
}

}  // namespace runnel
