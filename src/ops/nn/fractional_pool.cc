// Fractional pooling (Graham, 2014), whose regions have random sizes that average a ratio such as 1.44.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/define.h"
#include "ops/nn/lowering.h"
#include "ops/nn/register.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

// The core op PoolingRegions(stream, shape of the images) gives the edges of the regions along the rows, and
// along the columns. Its draws follow TensorFlow's.
struct PoolingRegions {
  std::vector<float> ratios;
  bool pseudo_random;

  static PoolingRegions Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Output(DType::kInt64);
    node.Output(DType::kInt64);
    const auto& ratios = node.Get<std::vector<float>>("pooling_ratio");
    Require(ratios.size() == 4, "pooling_ratio must have 4 entries, not ", ratios.size());
    for (const float ratio : ratios)
      Require(ratio >= 1, "a pooling ratio must be 1 or more, but one is ", ratio);
    if (ratios[0] != 1 || ratios[3] != 1)
      Throw(Unimplemented("pooling_ratio must be 1 along the batch and the channels"));
    return {ratios, node.Bool("pseudo_random")};
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*stream*/, const Operand& shape) const {
    ASSIGN_OR_RETURN(const Shape images, shape.AsShape());
    std::vector<Shape> edges(2, Shape::OfRank(1));
    for (const int axis : {1, 2}) {
      const int64_t length = DimOrUnknown(images, axis);
      if (!Known(length)) continue;
      const float regions = std::floor(static_cast<float>(length) / ratios[axis]);
      if (regions < 1 || length > std::numeric_limits<int32_t>::max())
        return Invalid("an axis of size ", length, " cannot shrink by ", ratios[axis]);
      edges[axis - 1][0] = std::min(static_cast<int64_t>(regions), length) + 1;
    }
    return edges;
  }

  absl::Status Run(Context& /*context*/, const Tensor& stream, const Tensor& shape, Outputs edges) const {
    ASSIGN_OR_RETURN(Philox blocks, PhiloxOf(stream));
    for (const int axis : {1, 2}) {
      const std::span<int64_t> cuts = edges[axis - 1].mutable_values<int64_t>();
      PhiloxWords words(blocks);
      (pseudo_random ? CutEvenly : CutAtRandom)(words, IntAt(shape, axis), cuts);
      blocks.Skip(pseudo_random ? 1 : CeilDiv(std::ssize(cuts) - 1, 4));
    }
    return absl::OkStatus();
  }

  // Shuffles regions of the two sizes nearest to the ratio.
  static void CutAtRandom(PhiloxWords& words, int64_t length, std::span<int64_t> cuts) {
    const std::span<int64_t> sizes = cuts.subspan(1);
    const int64_t count = std::ssize(sizes);
    for (int64_t i = 0; i < count; ++i) sizes[i] = length / count + (i < length % count ? 1 : 0);
    for (int64_t i = 0; i + 1 < count; ++i) std::swap(sizes[i], sizes[i + words() % (count - i)]);
    cuts[0] = 0;
    std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
  }

  // Rounds an even grid with a random phase, limited so that the first and last regions have those sizes too.
  static void CutEvenly(PhiloxWords& words, int64_t length, std::span<int64_t> cuts) {
    const auto count = static_cast<double>(cuts.size() - 1), total = static_cast<double>(length);
    const double ratio = total / count, least = std::floor(ratio);
    const double phase = NextUniform<double>(words) *
                         std::min((least + 2) / ratio - 1, (total + 1 - least) / ratio - (count - 1));
    for (size_t i = 1; i < cuts.size(); ++i)
      cuts[i] = static_cast<int64_t>(std::ceil(ratio * (static_cast<double>(i) + phase))) - 1;
    cuts.front() = 0;
    cuts.back() = length;
  }
};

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

void RegisterFractionalPoolOps(OpRegistry& ops) {
  ops.Private<PoolingRegions>("PoolingRegions");
  ops.Lower("FractionalAvgPool", LowerFractionalPool);
  ops.Lower("FractionalMaxPool", LowerFractionalPool);
  ops.Lower("FractionalAvgPoolGrad", LowerFractionalAvgPoolGrad);
  ops.Lower("FractionalMaxPoolGrad", LowerFractionalMaxPoolGrad);
}

}  // namespace runnel
