// Lowerings onto the ops of ops/math/segments.cc.
#include "ops/math/segments.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// One more than the largest id.
Value CountSegments(Value ids) {
  return Maximum(Cast(ReduceAll(ReduceKind::kMax, ids), DType::kInt64), -1) + 1;
}

// An empty segment's extreme is the largest finite number, which a half would otherwise round to infinity.
Value LowerUnsorted(ReduceKind kind, const Values& inputs) {
  const Value result = Segment(kind, inputs, false);
  if (!kHalves.contains(result.dtype()) || (kind != ReduceKind::kMax && kind != ReduceKind::kMin))
    return result;
  const double largest = result.dtype() == DType::kFloat16 ? 0x1.ffcp15 : 0x1.fep127;
  return kind == ReduceKind::kMax ? Maximum(result, -largest) : Minimum(result, largest);
}

enum class Combiner : uint8_t { kSum, kMean, kSqrtN };

Value LowerSparse(Combiner combiner, const Values& inputs) {
  const Value ids = inputs[2];
  const Value count = inputs.size() > 3 ? inputs[3] : CountSegments(ids);
  const Value result = Segment(combiner == Combiner::kMean ? ReduceKind::kMean : ReduceKind::kSum,
                               {inputs[0], ids, count, inputs[1]}, true);
  return combiner == Combiner::kSqrtN ? result / Sqrt(SegmentSizes(result, ids)) : result;
}

// The cotangent of each row that a sparse reduction picked.
Value PickedRowsGrad(Combiner combiner, Value dy, Value ids) {
  if (combiner != Combiner::kSum) {
    const Value sizes = SegmentSizes(dy, ids);
    dy = dy / (combiner == Combiner::kMean ? sizes : Sqrt(sizes));
  }
  return Gather(dy, EnsureRank(ids, 1));
}

void CheckIndices(Value indices, Value count) {
  const Value wide = Cast(indices, DType::kInt64);
  Check(And(GreaterEqual(wide, ScalarLike(wide, 0)), Less(wide, Cast(count, DType::kInt64))),
        "an index is outside the rows of the output");
}

Value LowerSparseGrad(Combiner combiner, const Values& inputs) {
  const Value indices = EnsureRank(inputs[1], 1);
  CheckIndices(indices, inputs[3]);
  return Segment(ReduceKind::kSum, {PickedRowsGrad(combiner, inputs[0], inputs[2]), indices, inputs[3]},
                 false);
}

// Gives only the rows that were picked, and their sorted indices.
Values LowerSparseGradV2(Combiner combiner, const Values& inputs) {
  Builder& builder = inputs[0].builder();
  const Value indices = EnsureRank(inputs[1], 1);
  CheckIndices(indices, inputs[3]);
  const Value unique = builder.Lower("Unique", {indices})[0];
  const Value count = Cast(DimOf(unique, 0), DType::kInt32);
  const Value ascending = -builder.Lower("TopKV2", {-unique, count})[0];
  const Value places = builder.Lower("LowerBound", {ExpandDims(ascending, 0), ExpandDims(indices, 0)})[0];
  return {Segment(ReduceKind::kSum,
                  {PickedRowsGrad(combiner, inputs[0], inputs[2]), Squeeze(places, {0}), count}, false),
          ascending};
}

void RegisterSparseSegmentOps(Lowerings& ops, const std::string& name, Combiner combiner) {
  const LowerOptions ranked = {.needs = {.ranks = true}, .widens = true};
  const LowerOptions checked = {.needs = {.ranks = true}, .widens = true, .effect = Effect::kChecks};
  for (const char* suffix : {"", "WithNumSegments"}) {
    ops.Lower(
        name + suffix, [=](SourceNode& node) { return LowerSparse(combiner, node.inputs()); },
        combiner == Combiner::kSqrtN ? ranked : LowerOptions{});
  }
  ops.Lower(
      name + "Grad", [=](SourceNode& node) { return LowerSparseGrad(combiner, node.inputs()); }, checked);
  ops.Lower(
      name + "GradV2", [=](SourceNode& node) { return LowerSparseGradV2(combiner, node.inputs()); }, checked);
}

}  // namespace

void AddSegmentsLowerings(Lowerings& ops) {
  struct Family {
    const char* name;
    ReduceKind kind;
  };
  for (const Family family : {Family{"SegmentSum", ReduceKind::kSum},
                              {"SegmentMean", ReduceKind::kMean},
                              {"SegmentProd", ReduceKind::kProd},
                              {"SegmentMax", ReduceKind::kMax},
                              {"SegmentMin", ReduceKind::kMin}}) {
    const ReduceKind kind = family.kind;
    ops.Lower(family.name, [=](Value data, Value ids) {
      return Segment(kind, {data, ids, CountSegments(ids)}, true);
    });
    if (kind == ReduceKind::kMean) continue;
    for (const std::string& name : {Cat("Unsorted", family.name), Cat(family.name, "V2")}) {
      ops.Lower(name, [=](SourceNode& node) { return LowerUnsorted(kind, node.inputs()); });
    }
  }
  RegisterSparseSegmentOps(ops, "SparseSegmentSum", Combiner::kSum);
  RegisterSparseSegmentOps(ops, "SparseSegmentMean", Combiner::kMean);
  RegisterSparseSegmentOps(ops, "SparseSegmentSqrtN", Combiner::kSqrtN);
}

}  // namespace runnel
