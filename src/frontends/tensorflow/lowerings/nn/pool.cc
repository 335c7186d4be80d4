// Lowerings onto the ops of ops/nn/pool.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"
#include "ops/nn/positions.h"

namespace runnel {
namespace {

// The layout and window of one of TensorFlow's pooling ops.
struct SourcePool {
  SourcePool(const SourceNode& node, int rank)
      : layout(node, rank),
        all_sizes(node.Has("ksize") ? node.Ints("ksize") : node.ConstantInts(-2)),
        all_strides(node.Has("ksize") ? node.Ints("strides") : node.ConstantInts(-1)) {}

  std::vector<int64_t> sizes() const { return layout.Spatial(all_sizes, "ksize"); }
  PoolWindow Read(const SourceNode& node) const { return {sizes(), layout.ReadWindow(node, all_strides)}; }

  ImageLayout layout;
  std::vector<int64_t> all_sizes;
  std::vector<int64_t> all_strides;
};

// The maxima of runs of channels, which TensorFlow offers only for runs that tile them.
Value MaxAcrossChannels(Value x, const SourcePool& pool) {
  const int64_t run = pool.all_sizes[3];
  if (pool.all_sizes != std::vector<int64_t>{1, 1, 1, run} || pool.all_strides != pool.all_sizes) {
    Throw(Unimplemented("pooling across channels needs ksize and strides [1,1,1,n], but they are ",
                        pool.all_sizes, " and ", pool.all_strides));
  }
  const Values sizes = Split(ShapeOf(x), 0, 4);
  const Value length = IntsConst(x.builder(), {run});
  return Reduce(ReduceKind::kMax,
                Reshape(x, Concat({sizes[0], sizes[1], sizes[2], sizes[3] / length, length}, 0)), {4});
}

Value LowerPool(SourceNode& node, PoolKind kind, int rank) {
  const SourcePool pool(node, rank);
  const Value x = pool.layout.ToCore(node.input(0));
  if (kind == PoolKind::kMax && rank == 4 && !pool.layout.channels_first() && pool.all_sizes.size() == 4 &&
      pool.all_sizes[3] > 1) {
    return MaxAcrossChannels(x, pool);
  }
  return pool.layout.FromCore(Pool(kind, x, pool.sizes(), pool.layout.ReadWindow(node, pool.all_strides)));
}

template <int kRank>
Value LowerMaxPool(SourceNode& node) {
  return LowerPool(node, PoolKind::kMax, kRank);
}

template <int kRank>
Value LowerAvgPool(SourceNode& node) {
  return LowerPool(node, PoolKind::kAverage, kRank);
}

template <int kRank>
Value LowerAvgPoolGrad(SourceNode& node) {
  const SourcePool pool(node, kRank);
  const Values inputs = {pool.layout.ShapeToCore(node.input(0)), pool.layout.ToCore(node.input(1))};
  return pool.layout.FromCore(Apply(op::AvgPoolGrad{pool.Read(node)}, inputs));
}

// The kernels that search compare floats, which hold every narrower integer.
Value AsFloating(Value x) {
  RequireDType(x, kReal | kHalves);
  return kIntegers.contains(x.dtype()) ? Cast(x, DType::kFloat64) : x;
}

template <int kRank>
Value LowerMaxPoolGrad(SourceNode& node) {
  const SourcePool pool(node, kRank);
  const Value x = AsFloating(pool.layout.ToCore(node.input(0))), dy = pool.layout.ToCore(node.input(2));
  const Value dx = Apply(op::MaxPoolGrad{pool.Read(node)}, {x, Cast(dy, x.dtype())});
  return pool.layout.FromCore(Cast(dx, dy.dtype()));
}

template <int kRank>
Value LowerMaxPoolGradGrad(SourceNode& node) {
  const SourcePool pool(node, kRank);
  const Value x = pool.layout.ToCore(node.input(0)), ddx = EnsureAlike(pool.layout.ToCore(node.input(2)), x);
  return pool.layout.FromCore(AtPositions(ddx, Apply(op::MaxPoolArgmax{pool.Read(node)}, {AsFloating(x)})));
}

// What the attribute "include_batch_in_index" leaves out of each image's positions, as [batch, 1, 1, 1].
Value OmittedOffsets(const SourceNode& node, Value x) {
  Builder& builder = node.builder();
  if (node.Bool("include_batch_in_index")) return IntScalar(builder, 0);
  const Value images = Range(IntScalar(builder, 0), DimOf(x, 0), IntScalar(builder, 1));
  return Reshape(images * (DimOf(x, 1) * DimOf(x, 2) * DimOf(x, 3)), {-1, 1, 1, 1});
}

Values LowerMaxPoolWithArgmax(SourceNode& node) {
  const Value x = EnsureRank(node.input(0), 4);
  const Value positions = Apply(op::MaxPoolArgmax{SourcePool(node, 4).Read(node)}, {AsFloating(x)});
  return {LowerMaxPool<4>(node), Cast(positions - OmittedOffsets(node, x), node.output_dtypes()[1])};
}

Value GivenPositions(const SourceNode& node) {
  return Cast(EnsureRank(node.input(2), 4), DType::kInt64) +
         OmittedOffsets(node, EnsureRank(node.input(0), 4));
}

Value LowerMaxPoolGradWithArgmax(SourceNode& node) {
  return SumAtPositions(ShapeOf(node.input(0)), GivenPositions(node), node.input(1));
}

}  // namespace

void AddPoolLowerings(Lowerings& ops) {
  const LowerOptions window_inputs = {.needs = {.constants = {-2, -1}}};
  ops.Lower("AvgPool", LowerAvgPool<4>);
  ops.Lower("AvgPool3D", LowerAvgPool<5>);
  ops.Lower("AvgPoolGrad", LowerAvgPoolGrad<4>);
  ops.Lower("AvgPool3DGrad", LowerAvgPoolGrad<5>);
  ops.Lower("MaxPool", LowerMaxPool<4>);
  ops.Lower("MaxPoolV2", LowerMaxPool<4>, window_inputs);
  ops.Lower("MaxPool3D", LowerMaxPool<5>);
  ops.Lower("MaxPoolGrad", LowerMaxPoolGrad<4>);
  ops.Lower("MaxPoolGradV2", LowerMaxPoolGrad<4>, window_inputs);
  ops.Lower("MaxPool3DGrad", LowerMaxPoolGrad<5>);
  ops.Lower("MaxPoolGradGrad", LowerMaxPoolGradGrad<4>);
  ops.Lower("MaxPoolGradGradV2", LowerMaxPoolGradGrad<4>, window_inputs);
  ops.Lower("MaxPool3DGradGrad", LowerMaxPoolGradGrad<5>);
  ops.Lower("MaxPoolWithArgmax", LowerMaxPoolWithArgmax);
  ops.Lower("MaxPoolGradWithArgmax", LowerMaxPoolGradWithArgmax);
  ops.Lower("MaxPoolGradGradWithArgmax",
            [](SourceNode& node) { return AtPositions(node.input(1), GivenPositions(node)); });
}

}  // namespace runnel
