// Lowerings onto the ops of ops/nn/fractional_pool.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/math/math_ops.h"
#include "ops/nn/positions.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

// The elements of each region, as positions among all of the images' elements. The axes are [batch, region's
// row, row within it, region's column, column within it, channels]; a short region repeats its last row or
// column.
class Regions {
 public:
  Regions(const SourceNode& node, Value images_shape, Value row_edges, Value column_edges)
      : shape_(EnsureShape(images_shape, {4})), is_member_(node.builder().Const(Tensor::Scalar(true))) {
    Builder& builder = node.builder();
    const auto size = [&](int axis) { return Gather(shape_, IntScalar(builder, axis)); };
    const auto count_to = [&](Value end) { return Range(IntScalar(builder, 0), end, IntScalar(builder, 1)); };
    const auto part = [&](Value edges, int64_t first) {
      return Slice(edges, IntsConst(builder, {first}), ShapeOf(edges) - 1);
    };
    positions_ = count_to(size(0));
    for (const int axis : {1, 2}) {
      const Value edges = EnsureRank(axis == 1 ? row_edges : column_edges, 1),
                  firsts = ExpandDims(part(edges, 0), 1);
      const Value lasts =
          Minimum(ExpandDims(part(edges, 1), 1) - (node.Bool("overlapping") ? 0 : 1), size(axis) - 1);
      const Value wanted = firsts + count_to(Maximum(ReduceAll(ReduceKind::kMax, lasts - firsts) + 1, 0));
      positions_ = ExpandDims(ExpandDims(positions_, -1), -1) * size(axis) + Minimum(wanted, lasts);
      is_member_ = And(ExpandDims(ExpandDims(is_member_, -1), -1), LessEqual(wanted, lasts));
    }
    positions_ = ExpandDims(positions_, -1) * size(3) + count_to(size(3));
    is_member_ = ExpandDims(ExpandDims(is_member_, 0), -1);
  }

  Value Max(Value x) const { return AtPositions(x, FirstMaxima(x)); }
  Value MaxGrad(Value x, Value dy) const { return SumAtPositions(shape_, FirstMaxima(x), dy); }

  Value Mean(Value x) const {
    return Reduce(ReduceKind::kSum, KeepWhere(is_member_, AtPositions(x, positions_)), {2, 4}) /
           Areas(x.dtype());
  }
  Value MeanGrad(Value dy) const {
    const Value shares = ExpandDims(ExpandDims(EnsureRank(dy, 4) / Areas(dy.dtype()), 2), 4);
    return SumAtPositions(shape_, positions_, KeepWhere(is_member_, shares));
  }

 private:
  Value Areas(DType dtype) const { return Reduce(ReduceKind::kSum, Cast(is_member_, dtype), {2, 4}); }

  Value FirstMaxima(Value x) const {
    const Value members = AtPositions(x, positions_),
                is_less = Less(members, Reduce(ReduceKind::kMax, members, {2, 4}, true));
    return Reduce(ReduceKind::kMin, Select(is_less, IntScalar(x.builder(), INT64_MAX), positions_), {2, 4});
  }

  Value shape_;
  Value positions_;
  Value is_member_;
};

Values LowerFractionalPool(SourceNode& node) {
  Builder& builder = node.builder();
  const Value x = EnsureRank(node.input(0), 4);
  RequireDType(x, kFloating | kIndices);
  const auto seed = static_cast<uint64_t>(node.Int("seed")), seed2 = static_cast<uint64_t>(node.Int("seed2"));
  Require(node.Bool("deterministic") || (seed == 0 && seed2 == 0), "seeds need deterministic to be true");
  const Value stream = node.Bool("deterministic")
                           ? builder.Const(Tensor::Vector<uint64_t>({0, seed2, seed}))
                           : StreamOf(node, Source::kNode, [&] { return DimOf(x, 1) + DimOf(x, 2); });
  const Values edges = builder.AddHost("PoolingRegions", {stream, ShapeOf(x)}, node.attrs());
  const Regions regions(node, ShapeOf(x), edges[0], edges[1]);
  return {node.op() == "FractionalMaxPool" ? regions.Max(x) : regions.Mean(x), edges[0], edges[1]};
}

Value LowerFractionalMaxPoolGrad(SourceNode& node) {
  return Regions(node, ShapeOf(node.input(0)), node.input(3), node.input(4))
      .MaxGrad(node.input(0), node.input(2));
}

Value LowerFractionalAvgPoolGrad(SourceNode& node) {
  return Regions(node, node.input(0), node.input(2), node.input(3)).MeanGrad(node.input(1));
}

}  // namespace

void AddFractionalPoolLowerings(Lowerings& ops) {
  ops.Lower("FractionalAvgPool", LowerFractionalPool);
  ops.Lower("FractionalMaxPool", LowerFractionalPool);
  ops.Lower("FractionalAvgPoolGrad", LowerFractionalAvgPoolGrad);
  ops.Lower("FractionalMaxPoolGrad", LowerFractionalMaxPoolGrad);
}

}  // namespace runnel
