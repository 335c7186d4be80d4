// Lowerings onto the ops of ops/array/search.cc.
#include <numeric>

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// The outputs of a Unique op, which gives its counts only if its signature has them.
Values UniqueOutputs(const SourceNode& node, Value x, int64_t axis, const Distinct& distinct) {
  const DType index = node.Type("out_idx");
  Values outputs = {Gather(x, distinct.firsts, axis), Cast(distinct.ids, index)};
  if (node.output_dtypes().size() > 2) outputs.push_back(Cast(distinct.counts, index));
  return outputs;
}

Values LowerUnique(SourceNode& node) {
  const Value x = OfRank(node.input(0), 1);
  return UniqueOutputs(node, x, 0, Distinct(x));
}

Values LowerUniqueV2(SourceNode& node) {
  const Tensor& axes = node.constant(1);
  Require(axes.rank() == 1 && axes.size() <= 1, "axis must be a vector of at most one, but its shape is ",
          axes.shape());
  if (axes.size() == 0) return LowerUnique(node);
  const Value x = node.input(0);
  const int axis = OrThrow(ResolveAxis(IntAt(axes, 0), x.rank()));
  Axes perm(x.rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[0], perm[axis]);
  return UniqueOutputs(node, x, axis, Distinct(Transpose(x, perm)));
}

Values LowerListDiff(SourceNode& node) {
  const Value x = OfRank(node.input(0), 1);
  const Value removed = OfRank(node.input(1), 1);
  // An element stays if it first appears after all the removed ones.
  const Distinct distinct(Concat({removed, x}, 0));
  const Value firsts = Gather(distinct.firsts, Slice(distinct.ids, ShapeOf(removed), ShapeOf(x)));
  const Value kept = PositionsOf(GreaterEqual(firsts, DimOf(removed, 0)));
  return {Gather(x, kept), Cast(kept, node.Type("out_idx"))};
}

Value LowerInvertPermutation(Value input) {
  const Value perm = OfRank(input, 1);
  const Value positions = Iota(Cast(DimOf(perm, 0), perm.dtype()));
  const Value inverse = ScatterRows(ScatterKind::kSet, positions, perm, positions);
  Check(Equal(Gather(inverse, perm), positions), "a value appears twice in the permutation");
  return inverse;
}

Value LowerOneHot(SourceNode& node) {
  const Value indices = node.input(0);
  const int64_t given = node.Int("axis");
  Require(given >= -1 && given <= indices.rank(), "axis ", given, " is not in [-1, ", indices.rank(), "]");
  const int64_t axis = given == -1 ? indices.rank() : given;
  const DType dtype = indices.dtype() == DType::kInt64 ? DType::kInt64 : DType::kInt32;
  const Value depth = Cast(OfRank(node.input(1), 0), dtype);
  Check(GreaterEqual(depth, ScalarLike(depth, 0)), "depth cannot be negative");
  Value classes = Iota(depth);
  for (int64_t i = axis; i < indices.rank(); ++i) classes = ExpandDims(classes, -1);
  return Select(Equal(ExpandDims(Cast(indices, dtype), axis), classes),
                StopGradient(OfRank(node.input(2), 0)), StopGradient(OfRank(node.input(3), 0)));
}

Value LowerUnravelIndex(Value indices, Value given_sizes) {
  Builder& builder = indices.builder();
  const Value sizes = OfRank(given_sizes, 1);
  const Value zero = ScalarLike(sizes, 0);
  Check(Greater(sizes, zero), "the sizes must be positive");
  Check(And(GreaterEqual(indices, zero), Less(indices, ReduceAll(ReduceKind::kProd, sizes))),
        "an index is out of range");
  const Value strides =
      builder.Lower("Cumprod", {sizes, IntScalar(builder, 0)}, {{"exclusive", true}, {"reverse", true}})[0];
  const Value digits = Rem(Flatten(indices) / ExpandDims(strides, 1), ExpandDims(sizes, 1));
  return Reshape(digits, Concat({ShapeOf(sizes), ShapeOf(indices)}, 0));
}

}  // namespace

void AddSearchLowerings(Lowerings& ops) {
  ops.Lower("Where",
            [](Value x) { return Where(x.dtype() == DType::kBool ? x : NotEqual(x, ScalarLike(x, 0))); });
  for (const std::string name : {"Unique", "UniqueWithCounts"}) {
    ops.Lower(name, LowerUnique);
    ops.Lower(name + "V2", LowerUniqueV2, {.needs = {.constants = {1}, .ranks = true}});
  }
  ops.Lower("ListDiff", LowerListDiff);
  for (const bool upper : {false, true}) {
    ops.Lower(upper ? "UpperBound" : "LowerBound", [upper](SourceNode& node) {
      return Cast(ApplyHost("SearchSorted", node.inputs(), {{"after_equals", upper}}), node.Type("out_type"));
    });
  }
  ops.Lower("InvertPermutation", LowerInvertPermutation);
  ops.Lower("OneHot", LowerOneHot, {.needs = {.ranks = true}});
  ops.Lower("UnravelIndex", LowerUnravelIndex);
}

}  // namespace runnel
