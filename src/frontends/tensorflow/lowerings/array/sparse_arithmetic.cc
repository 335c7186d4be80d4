// Lowerings onto the ops of ops/array/sparse/arithmetic.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/arithmetic.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

// Entries that have equal keys, numbered in the keys' row-major order.
struct Groups {
  explicit Groups(Value entry_keys) {
    const Value order = SparseOrder(entry_keys);
    const Value sorted = Gather(entry_keys, order);
    const Distinct distinct(sorted);
    keys = Gather(sorted, distinct.firsts);
    ids = ScatterRows(ScatterKind::kSet, order, order, distinct.ids);
    counts = distinct.counts;
  }
  // `values` belong to the groups `members`; a group without any gets zero.
  Value Combine(ScatterKind kind, Value members, Value values) const {
    return CombineEntries(kind, ShapeOf(counts), ExpandDims(members, 1), values);
  }
  static Value CombineEntries(ScatterKind kind, Value shape, Value indices, Value values) {
    Value start = Zeros(shape, values.dtype());
    if (kind == ScatterKind::kMax) start = ScatterNd(ScatterKind::kSet, start, indices, values);
    return ScatterNd(kind, start, indices, values);
  }

  Value keys;
  Value ids;
  Value counts;
};

// Two sparse tensors' values at all the indices of either.
struct Aligned {
  Aligned(Value a_indices, Value a_values, Value b_indices, Value b_values)
      : groups(Concat({a_indices, b_indices}, 0)) {
    const Values ids = Split(groups.ids, 0, 2, Stack({DimOf(a_indices, 0), DimOf(b_indices, 0)}));
    b_ids = ids[1];
    a = groups.Combine(ScatterKind::kAdd, ids[0], a_values);
    if (b_values) b = groups.Combine(ScatterKind::kAdd, ids[1], b_values);
  }
  static Aligned OfInputs(const SourceNode& node) {
    const Sparse a = Sparse::Of(node.inputs(), 0);
    const Sparse b = Sparse::Of(node.inputs(), 3);
    CheckSame(a.shape, b.shape);
    return {a.indices, a.values, b.indices, b.values};
  }

  Groups groups;
  Value b_ids;
  Value a;
  Value b;
};

// A sparse tensor's values at `wanted`.
Value LookUp(Value indices, Value values, Value wanted) {
  const Aligned aligned(OfRank(indices, 2), OfRank(values, 1), wanted, {});
  return Gather(aligned.a, aligned.b_ids);
}

Values LowerSparseAdd(SourceNode& node) {
  const Aligned aligned = Aligned::OfInputs(node);
  const Value sums = aligned.a + aligned.b;
  // The threshold drops only entries that both operands have.
  const Value alone = Equal(aligned.groups.counts, IntScalar(node.builder(), 1));
  const Value kept = PositionsOf(Or(alone, LessEqual(OfRank(node.input(6), 0), Abs(sums))));
  return Sparse{aligned.groups.keys, sums, node.input(2)}.Select(kept).parts();
}

// The index within the result of each entry of a reduction's input.
Sparse Project(const SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 0).InRange();
  const Value reduced = AxisMask(x.shape, node.input(3));
  if (node.Bool("keep_dims")) {
    return {Select(reduced, ScalarLike(x.shape, 0), x.indices), x.values,
            Select(reduced, ScalarLike(x.shape, 1), x.shape)};
  }
  const Value kept = PositionsOf(Not(reduced));
  return {Gather(x.indices, kept, 1), x.values, Gather(x.shape, kept)};
}

// As in TensorFlow, the result is in row-major order whatever the order of the input.
Value LowerSparseSoftmax(SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 0).Ordered();
  const Value rank = DimOf(x.shape, 0);
  Check(Greater(rank, ScalarLike(rank, 1)), "the sparse tensor must have rank 2 or more");
  const Groups rows(LeadingColumns(x.indices));
  const Value weights =
      Exp(x.values - Gather(rows.Combine(ScatterKind::kMax, rows.ids, StopGradient(x.values)), rows.ids));
  return weights / Gather(rows.Combine(ScatterKind::kAdd, rows.ids, weights), rows.ids);
}

// The elements of the dense operand, broadcast to the sparse one's shape, at its entries.
Value DenseAtEntries(const SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 0).InRange();
  const Value dense = node.input(3);
  const Value one = ScalarLike(x.shape, 1);
  const Value added = ShapeOf(x.shape) - ShapeOf(ShapeOf(dense));
  const Value sizes = Reshape(Concat({Fill(added, one), ShapeOf(dense)}, 0), ShapeOf(x.shape));
  const Value repeated = Equal(sizes, one);
  CheckSameBut(repeated, x.shape, sizes);
  return GatherNd(Reshape(dense, sizes), Select(repeated, ScalarLike(one, 0), x.indices));
}

Value LowerSparseTensorDenseMatMul(SourceNode& node) {
  Sparse a = Sparse::Of(node.input(0), node.input(1), EnsureShape(node.input(2), {2}));
  if (node.Bool("adjoint_a")) a = {Reverse(a.indices, {1}), Conj(a.values), Reverse(a.shape, {0})};
  const Value b = node.Bool("adjoint_b") ? Conj(Transpose(node.input(3), {1, 0})) : OfRank(node.input(3), 2);
  const Values sizes = Split(a.shape, 0, 2);
  Check(Equal(sizes[1], DimOf(b, 0)), "the inner sizes of the two matrices differ");
  return SparseMatMul(a.indices, a.values, sizes[0], b);
}

// Counts each value within each row, or in all when `rows` is none. `weights` is empty or has one for each.
Values CountValues(const SourceNode& node, Value values, Value rows, Value row_count) {
  Builder& builder = node.builder();
  const Value bins = Flatten(Int64(values));
  Check(GreaterEqual(bins, ScalarLike(bins, 0)), "the values cannot be negative");
  const Value given = node.input("weights");
  const Value unweighted = Equal(DimOf(Flatten(given), 0), ScalarLike(bins, 0));
  const Value weights = builder.If(
      unweighted, [&] { return Values{Fill(ShapeOf(bins), ScalarLike(given, 1))}; },
      [&] { return Values{Reshape(given, ShapeOf(bins))}; })[0];
  const int64_t limit = node.Int("maxlength");
  const Value width = limit >= 0 ? IntScalar(builder, limit)
                                 : Maximum(Maximum(ReduceAll(ReduceKind::kMax, bins), 0) + 1,
                                           IntScalar(builder, node.Int("minlength")));
  const Value kept = PositionsOf(Less(bins, width));
  const Groups groups(Gather(rows ? Stack({rows, bins}, 1) : ExpandDims(bins, 1), kept));
  const Value sums = groups.Combine(ScatterKind::kAdd, groups.ids, Gather(weights, kept));
  return {groups.keys, node.Bool("binary_output") ? OnesLike(sums) : sums,
          rows ? Stack({row_count, width}) : Flatten(width)};
}

Values LowerDenseCount(SourceNode& node) {
  const Value x = node.input(0);
  if (x.rank() == 1) return CountValues(node, x, {}, {});
  const Value rows = BroadcastTo(ExpandDims(Iota(DimOf(x, 0)), 1), ShapeOf(OfRank(x, 2)));
  return CountValues(node, x, Flatten(rows), DimOf(x, 0));
}

Values LowerSparseCount(SourceNode& node) {
  const Sparse x = Sparse::Of(node.inputs(), 0).InRange();
  return node.builder().If(
      Equal(DimOf(x.shape, 0), ScalarLike(x.shape, 1)), [&] { return CountValues(node, x.values, {}, {}); },
      [&] {
        return CountValues(node, x.values, ColumnOf(x.indices, 0), Gather(x.shape, ScalarLike(x.shape, 0)));
      });
}

Values LowerRaggedCount(SourceNode& node) {
  const Value values = OfRank(node.input(1), 1);
  const Value indices = node.builder().Lower("RaggedTensorToSparse", {node.input(0), values})[0];
  return CountValues(node, values, ColumnOf(indices, 0), DimOf(node.input(0), 0) - 1);
}

}  // namespace

void AddSparseArithmeticLowerings(Lowerings& ops) {
  ops.Lower("SparseTensorDenseMatMul", LowerSparseTensorDenseMatMul);
  ops.Lower("SparseTensorDenseAdd", [](SourceNode& node) {
    const Sparse a = Sparse::Of(node.inputs(), 0);
    CheckSame(a.shape, ShapeOf(node.input(3)));
    return ScatterNd(ScatterKind::kAdd, node.input(3), a.indices, a.values);
  });
  ops.Lower("SparseDenseCwiseAdd", [](SourceNode& node) { return node.input(1) + DenseAtEntries(node); });
  ops.Lower("SparseDenseCwiseMul", [](SourceNode& node) { return node.input(1) * DenseAtEntries(node); });
  ops.Lower("SparseDenseCwiseDiv", [](SourceNode& node) { return node.input(1) / DenseAtEntries(node); });

  ops.Lower("SparseAdd", LowerSparseAdd);
  for (const bool maximum : {false, true}) {
    ops.Lower(maximum ? "SparseSparseMaximum" : "SparseSparseMinimum", [maximum](SourceNode& node) {
      const Aligned both = Aligned::OfInputs(node);
      return Values{both.groups.keys, maximum ? Maximum(both.a, both.b) : Minimum(both.a, both.b)};
    });
    const std::string name = maximum ? "SparseReduceMax" : "SparseReduceSum";
    ScatterKind kind = maximum ? ScatterKind::kMax : ScatterKind::kAdd;
    ops.Lower(name, [kind](SourceNode& node) {
      const Sparse x = Project(node);
      return Groups::CombineEntries(kind, x.shape, x.indices, x.values);
    });
    ops.Lower(name + "Sparse", [kind](SourceNode& node) {
      const Sparse x = Project(node);
      const Groups groups(x.indices);
      return Values{groups.keys, groups.Combine(kind, groups.ids, x.values), x.shape};
    });
  }
  ops.Lower("SparseSoftmax", LowerSparseSoftmax, {.widens = true});

  ops.Lower("DenseCountSparseOutput", LowerDenseCount, {.needs = {.ranks = true}});
  ops.Lower("SparseCountSparseOutput", LowerSparseCount);
  ops.Lower("RaggedCountSparseOutput", LowerRaggedCount);

  ops.Lower("SparseAddGrad", [](SourceNode& node) {
    return Values{LookUp(node.input(3), node.input(0), node.input(1)),
                  LookUp(node.input(3), node.input(0), node.input(2))};
  });
  ops.Lower("SparseSliceGrad", [](SourceNode& node) {
    return LookUp(node.input(3) + node.input(2), node.input(0), node.input(1));
  });
}

}  // namespace runnel
