// Ops that repeat, permute or surround a tensor's elements.
#include "ops/array/rearrange.h"

#include "core/limits.h"
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

struct BroadcastToOp {
  static BroadcastToOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& sizes) {
    ASSIGN_OR_RETURN(Shape shape, ShapeFromSizes(sizes, "the shape"));
    if (!shape.has_rank()) return shape;
    const int added = shape.rank() - x.rank();
    for (int i = 0; i < x.rank(); ++i) {
      if (added < 0 || (x[i] != 1 && !Compatible(x[i], shape[added + i]))) {
        return Invalid("cannot broadcast shape ", x, " to ", shape);
      }
      if (x[i] != 1) shape[added + i] = MergeDims(x[i], shape[added + i]);
    }
    return shape;
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& sizes, Tensor& out) {
    ASSIGN_OR_RETURN(const Shape shape, Infer(x.shape(), sizes));
    ASSIGN_OR_RETURN(out,
                     ReadStrided(context, shape.dims(), x, BroadcastBox(x.shape(), shape.rank()), shape));
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    const Value x = inputs[0];
    if (inputs[1].constant() == nullptr || !x.shape().is_static()) return {};
    const Shape shape = *Infer(x.shape(), *inputs[1].constant());
    if (shape.num_elements() == x.shape().num_elements() && shape.num_elements() > 0) {
      return {Reshape(x, inputs[1])};
    }
    if (x.op() == OpId::kBroadcastTo) return {BroadcastTo(x.inputs()[0], inputs[1])};
    return {};
  }
  static void Grad(Backward& backward) { backward.Add(0, SumLike(backward.cotangent(), backward.input(0))); }
};

struct TileOp {
  static TileOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& multiples) {
    ASSIGN_OR_RETURN(Shape shape, WithRankOfList(x, multiples.shape, "multiples"));
    ASSIGN_OR_RETURN(const Shape counts, ShapeFromSizes(multiples, "multiples"));
    for (int i = 0; i < shape.rank(); ++i) {
      const int64_t count = DimOrUnknown(counts, i);
      shape[i] = count == 0 || shape[i] == 0 ? 0 : MultiplyDims(shape[i], count);
    }
    return shape;
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& multiples, Tensor& out) {
    ASSIGN_OR_RETURN(Shape shape, Infer(x.shape(), multiples));
    const Dims strides = RowMajorStrides(x.shape());
    Dims sizes;
    Strided source;
    for (int i = 0; i < x.rank(); ++i) {
      sizes.insert(sizes.end(), {IntAt(multiples, i), x.dim(i)});
      source.strides.insert(source.strides.end(), {0, strides[i]});
    }
    ASSIGN_OR_RETURN(out, ReadStrided(context, sizes, x, source, std::move(shape)));
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    const Value x = inputs[0];
    const Tensor* multiples = inputs[1].constant();
    if (x.rank() >= 0 && IsAll(inputs[1], 1)) return {x};
    if (multiples == nullptr || !x.shape().is_static()) return {};
    for (int i = 0; i < x.rank(); ++i) {
      if (x.shape()[i] != 1 && IntAt(*multiples, i) != 1) return {};
    }
    return {BroadcastTo(x, IntsConst(x.builder(), SizesOf(*Infer(x.shape(), *multiples))))};
  }
  static void Grad(Backward& backward) {
    backward.Add(0, SumTiles(backward.cotangent(), backward.input(1), ShapeOf(backward.input(0))));
  }
};

Axes NonNegative(Axes perm) {
  for (int64_t& axis : perm) axis += axis < 0 ? static_cast<int64_t>(perm.size()) : 0;
  return perm;
}

struct TransposeOp {
  Axes perm;

  static TransposeOp Parse(NodeSpec& node) {
    const Axes& perm = node.As<op::Transpose>().perm;
    Require(perm.size() <= kMaxRank, "rank ", perm.size(), " is above the limit of ", kMaxRank);
    OrThrow(Within("not a permutation", AxisFlags(perm, static_cast<int>(perm.size())).status()));
    return {NonNegative(perm)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (x.has_rank() && x.rank() != perm.size()) return Invalid("cannot permute shape ", x, " by ", perm);
    Shape shape;
    for (const int64_t axis : perm) shape.push_back(DimOrUnknown(x, axis));
    return shape;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    ASSIGN_OR_RETURN(const Shape shape, Infer(x.shape()));
    const Dims strides = RowMajorStrides(x.shape());
    Strided source;
    for (const int64_t axis : perm) source.strides.push_back(strides[axis]);
    ASSIGN_OR_RETURN(out, ReadStrided(context, shape.dims(), x, source, shape));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    if (x.rank() < 0) return {};
    if (std::is_sorted(perm.begin(), perm.end())) return {x};
    if (x.op() == OpId::kTranspose) {
      const Axes first = NonNegative(x.As<op::Transpose>()->perm);
      Axes both;
      for (const int64_t axis : perm) both.push_back(first[axis]);
      return {Transpose(x.inputs()[0], both)};
    }
    if (!x.shape().is_static()) return {};
    Axes moved = perm;
    std::erase_if(moved, [&](int64_t axis) { return DimOrUnknown(x.shape(), axis) == 1; });
    if (std::is_sorted(moved.begin(), moved.end())) return {Reshape(x, SizesOf(*Infer(x.shape())))};
    return {};
  }
  void Grad(Backward& backward) const {
    Axes inverse(perm.size());
    for (size_t i = 0; i < perm.size(); ++i) inverse[perm[i]] = static_cast<int64_t>(i);
    backward.Add(0, Transpose(backward.cotangent(), inverse));
  }
};

struct ReverseOp {
  Axes axes;

  static ReverseOp Parse(NodeSpec& node) { return {node.As<op::Reverse>().axes}; }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (x.has_rank()) RETURN_IF_ERROR(AxisFlags(axes, x.rank()).status());
    return x;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    ASSIGN_OR_RETURN(const auto reversed, AxisFlags(axes, x.rank()));
    Strided source = BoxAt(x.shape());
    for (int i = 0; i < x.rank(); ++i) {
      if (!reversed[i]) continue;
      source.offset += (x.dim(i) - 1) * source.strides[i];
      source.strides[i] = -source.strides[i];
    }
    ASSIGN_OR_RETURN(out, ReadStrided(context, x.shape().dims(), x, source, x.shape()));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const auto is_single = [&](int64_t axis) { return DimOrUnknown(inputs[0].shape(), axis) == 1; };
    return std::all_of(axes.begin(), axes.end(), is_single) ? inputs : Values();
  }
  void Grad(Backward& backward) const { backward.Add(0, Reverse(backward.cotangent(), axes)); }
};

struct PadOp {
  static PadOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    node.ExpectSame(0, 2);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& paddings, const Shape& scalar) {
    RETURN_IF_ERROR(WithRank(scalar, 0, "the padding value").status());
    return PaddedShape(x, paddings);
  }
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& paddings, const Tensor& scalar,
                          Tensor& out) {
    // Fills the two slabs beside the input along each axis in turn, so that no element is written twice.
    Shape sizes = out.shape();
    Strided inside = BoxAt(out.shape());
    for (int i = 0; i < x.rank(); ++i) {
      const int64_t before = IntAt(paddings, int64_t{2} * i);
      if (out.dim(i) == x.dim(i)) continue;
      sizes[i] = before;
      FillStrided(context, sizes.dims(), scalar, out, inside);
      inside.offset += before * inside.strides[i];
      sizes[i] = out.dim(i) - x.dim(i) - before;
      FillStrided(context, sizes.dims(), scalar, out,
                  {inside.offset + x.dim(i) * inside.strides[i], inside.strides});
      sizes[i] = x.dim(i);
    }
    CopyStrided(context, x.shape().dims(), x, BoxAt(x.shape()), out, inside);
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    return inputs[0].rank() >= 0 && IsAll(inputs[1], 0) ? Values{inputs[0]} : Values();
  }
  // As in TensorFlow, the padding value gets no gradient.
  static void Grad(Backward& backward) {
    backward.Add(0, Slice(backward.cotangent(), Cast(ColumnOf(backward.input(1), 0), DType::kInt64),
                          ShapeOf(backward.input(0))));
  }
};

}  // namespace

Value SumTiles(Value tiled, Value multiples, Value shape) {
  Axes copies(tiled.rank());
  for (int i = 0; i < tiled.rank(); ++i) copies[i] = int64_t{2} * i;
  const Value interleaved = Flatten(Stack({Int64(multiples), shape}, 1));
  return Reduce(ReduceKind::kSum, Reshape(tiled, interleaved), copies);
}

void RegisterRearrangeOps(OpRegistry& ops) {
  ops.Core<BroadcastToOp>(OpId::kBroadcastTo);
  ops.Core<TileOp>(OpId::kTile);
  ops.Core<TransposeOp>(OpId::kTranspose);
  ops.Core<ReverseOp>(OpId::kReverse);
  ops.Core<PadOp>(OpId::kPad);
}

}  // namespace runnel
