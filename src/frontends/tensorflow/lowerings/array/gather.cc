// Lowerings onto the ops of ops/array/gather.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

bool IgnoresBadIndices(const SourceNode& node) {
  constexpr int kIgnore = 3;
  return node.Choice("bad_indices_policy", {"", "DEFAULT", "ERROR", "IGNORE"}) == kIgnore;
}

// The indices that lie within `x`, and where they are among all of them.
struct GoodIndices {
  GoodIndices(Value x, Value all) {
    Builder& builder = x.builder();
    const Value wide = Int64(all);
    const Value depth = Flatten(DimOf(wide, -1));
    const Value limits = Slice(ShapeOf(x), IntsConst(builder, {0}), depth);
    const Value within = And(GreaterEqual(wide, ScalarLike(wide, 0)), Less(wide, limits));
    const Value good = Reduce(ReduceKind::kMin, within, {-1});
    places = Where(good);
    indices = GatherNd(wide, places);
    slices_shape = Concat({ShapeOf(good), Slice(ShapeOf(x), depth, IntsConst(builder, {-1}))}, 0);
  }

  Value places;
  Value indices;
  Value slices_shape;
};

Value LowerGatherNd(SourceNode& node) {
  const Value x = node.input(0);
  if (!IgnoresBadIndices(node)) return GatherNd(x, node.input(1));
  const GoodIndices good(x, node.input(1));
  return ScatterNd(ScatterKind::kSet, Zeros(good.slices_shape, x.dtype()), good.places,
                   GatherNd(x, good.indices));
}

Value ScatterByPolicy(const SourceNode& node, ScatterKind kind, Value x, Value indices, Value updates) {
  if (!IgnoresBadIndices(node)) return ScatterNd(kind, x, indices, updates);
  const GoodIndices good(x, indices);
  return ScatterNd(kind, x, good.indices, GatherNd(updates, good.places));
}

}  // namespace

void AddGatherLowerings(Lowerings& ops) {
  ops.Lower("Gather", [](Value x, Value indices) { return Gather(x, indices); });
  ops.Lower("GatherV2",
            [](SourceNode& node) {
              return Gather(node.input(0), node.input(1), node.ConstantInt(2), node.Int("batch_dims"));
            },
            {.needs = {.constants = {2}}});
  ops.Lower("GatherNd", LowerGatherNd);

  ops.Lower("ScatterNd", [](SourceNode& node) {
    const Value updates = node.input(1);
    return ScatterByPolicy(node, updates.dtype() == DType::kString ? ScatterKind::kSet : ScatterKind::kAdd,
                           Zeros(node.input(2), updates.dtype()), node.input(0), updates);
  });
  const auto lower_scatter = [&ops](const char* name, ScatterKind kind, bool negate = false) {
    ops.Lower(name, [=](SourceNode& node) {
      return ScatterByPolicy(node, kind, node.input(0), node.input(1),
                             negate ? -node.input(2) : node.input(2));
    });
  };
  lower_scatter("TensorScatterUpdate", ScatterKind::kSet);
  lower_scatter("TensorScatterAdd", ScatterKind::kAdd);
  lower_scatter("TensorScatterSub", ScatterKind::kAdd, true);
  lower_scatter("TensorScatterMax", ScatterKind::kMax);
  lower_scatter("TensorScatterMin", ScatterKind::kMin);
  lower_scatter("ScatterNdNonAliasingAdd", ScatterKind::kAdd);

  const auto lower_in_place = [&ops](const char* name, ScatterKind kind, bool negate = false) {
    ops.Lower(name, [=](Value x, Value rows, Value updates) {
      // These ops count rows modulo their number.
      const Value wrapped = FloorMod(Cast(EnsureShape(rows, Shape::OfRank(1)), DType::kInt64), DimOf(x, 0));
      return ScatterNd(kind, x, ExpandDims(wrapped, 1), negate ? -updates : updates);
    });
  };
  lower_in_place("InplaceUpdate", ScatterKind::kSet);
  lower_in_place("InplaceAdd", ScatterKind::kAdd);
  lower_in_place("InplaceSub", ScatterKind::kAdd, true);
}

}  // namespace runnel
