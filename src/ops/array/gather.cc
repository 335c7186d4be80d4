// Reading and writing slices at computed indices.
#include "graph/define.h"
#include "ops/array/combine.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

constexpr DTypeSet kGatherIndices = kIndices | DType::kInt16 | DType::kUInt16;

struct GatherOp {
  int64_t axis;
  int64_t batch_dims;

  struct Positions {
    int along;
    int batch_rank;
  };

  static GatherOp Parse(NodeSpec& node) {
    node.Expect(1, kGatherIndices);
    const auto& [axis, batch_dims] = node.As<op::Gather>();
    return {axis, batch_dims};
  }
  absl::StatusOr<Positions> Resolve(const Shape& x, const Shape& indices) const {
    ASSIGN_OR_RETURN(const int along, ResolveAxis(axis, x.rank()));
    const int64_t batch_rank = batch_dims < 0 ? batch_dims + indices.rank() : batch_dims;
    if (batch_rank < 0 || batch_rank > std::min(along, indices.rank())) {
      return Invalid("batch_dims ", batch_dims, " does not fit axis ", axis, " of shape ", x,
                     " and indices of shape ", indices);
    }
    return Positions{along, static_cast<int>(batch_rank)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& indices) const {
    if (!x.has_rank() || !indices.has_rank()) return Shape::UnknownRank();
    ASSIGN_OR_RETURN(const Positions at, Resolve(x, indices));
    Shape shape = SubShape(x, 0, at.along);
    for (int i = 0; i < at.batch_rank; ++i) {
      if (!Compatible(x[i], indices[i])) {
        return Invalid("shape ", x, " and indices of shape ", indices, " differ on batch axis ", i);
      }
      shape[i] = MergeDims(x[i], indices[i]);
    }
    for (int i = at.batch_rank; i < indices.rank(); ++i) shape.push_back(indices[i]);
    for (int i = at.along + 1; i < x.rank(); ++i) shape.push_back(x[i]);
    return shape;
  }
  absl::Status Run(Context& context, const Tensor& x, const Tensor& indices, Tensor& out) const {
    if (out.size() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Positions at, Resolve(x.shape(), indices.shape()));
    const GatherDims dims = {SizeOfAxes(x.shape(), 0, at.batch_rank),
                             SizeOfAxes(x.shape(), at.batch_rank, at.along), x.dim(at.along),
                             SizeOfAxes(x.shape(), at.along + 1, x.rank())};
    ASSIGN_OR_RETURN(const Tensor wide, AsInt64(context, indices));
    for (const int64_t& index : wide.values<int64_t>()) {
      if (index < 0 || index >= dims.rows) {
        return Invalid("index ", index, " (element ", &index - wide.data<int64_t>(),
                       " of the indices) is not in [0, ", dims.rows, ")");
      }
    }
    GatherRuns(context, dims, x, wide.values<int64_t>(), out);
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value x = backward.input(0);
    const Value indices = backward.input(1);
    const Value dy = backward.cotangent();
    const Positions at = OrThrow(Resolve(x.shape(), indices.shape()));
    if (at.along == 0) {
      const Value rows = Flatten(indices);
      backward.AddRows(0, rows, Reshape(dy, Concat({ShapeOf(rows), ShapeOfAxes(x, 1, x.rank())}, 0)));
      return;
    }
    // Brings the gathered axis next to the batch, and adds rows into the two as one.
    const Value batches = SizeOfAxes(x, 0, at.batch_rank);
    const Value outer = SizeOfAxes(x, at.batch_rank, at.along);
    const Value rows = DimOf(x, at.along);
    const Value count = SizeOfAxes(indices, at.batch_rank, indices.rank());
    const Value inner = SizeOfAxes(x, at.along + 1, x.rank());
    const Value one = ScalarLike(rows, 1);
    const Value targets = Reshape(Int64(indices), Stack({batches, count, one})) +
                          Reshape(Iota(batches) * rows, Stack({batches, one, one}));
    const Value updates = Transpose(Reshape(dy, Stack({batches, outer, count, inner})), {0, 2, 1, 3});
    const Value sums = ScatterNd(ScatterKind::kAdd, Zeros(Stack({batches * rows, outer, inner}), x.dtype()),
                                 targets, updates);
    backward.Add(
        0, Reshape(Transpose(Reshape(sums, Stack({batches, rows, outer, inner})), {0, 2, 1, 3}), ShapeOf(x)));
  }
};

// The shape of the slices of `x` that the last axis of `indices` addresses, all together.
absl::StatusOr<Shape> ShapeOfSlices(const Shape& x, const Shape& indices) {
  RETURN_IF_ERROR(RequireRankAtLeast(indices, 1, "the indices"));
  const int64_t depth = DimOrUnknown(indices, -1);
  if (!x.has_rank() || !Known(depth)) return Shape::UnknownRank();
  if (depth > x.rank()) return Invalid("indices of shape ", indices, " are too deep for shape ", x);
  return Concatenate(SubShape(indices, 0, indices.rank() - 1), SubShape(x, static_cast<int>(depth)));
}

// The number of each such slice, counting them in row-major order.
absl::StatusOr<Tensor> NumberSlices(Context& context, const Shape& x, const Tensor& indices) {
  const auto depth = static_cast<int>(indices.shape().back());
  ASSIGN_OR_RETURN(const Tensor wide, AsInt64(context, indices));
  ASSIGN_OR_RETURN(Tensor numbers,
                   context.Allocate(DType::kInt64, {SizeOfAxes(indices.shape(), 0, indices.rank() - 1)}));
  const auto* index = wide.data<int64_t>();
  for (int64_t& number : numbers.mutable_values<int64_t>()) {
    number = 0;
    for (int i = 0; i < depth; ++i) {
      if (index[i] < 0 || index[i] >= x[i]) {
        return Invalid("index ", std::span(index, depth), " is out of range for shape ", x);
      }
      number = number * x[i] + index[i];
    }
    index += depth;
  }
  return numbers;
}

struct GatherNdOp {
  static GatherNdOp Parse(NodeSpec& node) {
    node.Expect(1, kGatherIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Shape& indices) {
    return ShapeOfSlices(x, indices);
  }
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& indices, Tensor& out) {
    if (out.size() == 0 && indices.size() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Tensor numbers, NumberSlices(context, x.shape(), indices));
    GatherRuns(context, {.run = out.size() / numbers.size()}, x, numbers.values<int64_t>(), out);
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    backward.Add(0, ScatterNd(ScatterKind::kAdd, ZerosLike(backward.input(0)), backward.input(1),
                              backward.cotangent()));
  }
};

struct ScatterNdOp {
  ScatterKind combiner;

  static ScatterNdOp Parse(NodeSpec& node) {
    const ScatterKind combiner = node.As<op::ScatterNd>().kind;
    if (combiner != ScatterKind::kSet) {
      node.Expect(0, combiner < ScatterKind::kMax ? kPlain : kReal | kHalves | DType::kBool);
    }
    node.Expect(1, kGatherIndices);
    node.ExpectSame(0, 2);
    return {combiner};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Shape& indices, const Shape& updates) {
    ASSIGN_OR_RETURN(const Shape expected, ShapeOfSlices(x, indices));
    if (!Compatible(expected, updates)) {
      return Invalid("indices of shape ", indices, " into shape ", x, " need updates of shape ", expected,
                     ", not ", updates);
    }
    return x;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, Tensor x, const Tensor& indices, const Tensor& updates,
                   Tensor& out) const {
    RETURN_IF_ERROR(Infer(x.shape(), indices.shape(), updates.shape()).status());
    if (updates.size() == 0) {
      out = std::move(x);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Tensor numbers, NumberSlices(context, x.shape(), indices));
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(x)));
    return CombineRuns(combiner, updates, numbers.values<int64_t>(), updates.size() / numbers.size(), out);
  }
  void Grad(Backward& backward) const {
    const Value x = backward.input(0);
    const Value indices = backward.input(1);
    const Value updates = backward.input(2);
    const Value y = backward.output();
    const Value dy = backward.cotangent();
    if (combiner == ScatterKind::kSet || combiner == ScatterKind::kAdd) {
      backward.Add(0, combiner == ScatterKind::kAdd
                          ? dy
                          : ScatterNd(ScatterKind::kSet, dy, indices, ZerosLike(updates)));
      backward.Add(2, GatherNd(dy, indices));
    } else if (combiner == ScatterKind::kMul || combiner == ScatterKind::kDiv) {
      const Value slope = GatherNd(dy * Conj(y), indices) / Conj(updates);
      backward.Add(0, ScatterNd(combiner == ScatterKind::kMul ? ScatterKind::kMul : ScatterKind::kDiv, dy,
                                indices, Conj(updates)));
      backward.Add(2, combiner == ScatterKind::kMul ? slope : -slope);
    } else {
      // All that tie for an extreme share its cotangent.
      const Value x_wins = Cast(Equal(x, y), x.dtype());
      const Value update_wins = Cast(Equal(updates, GatherNd(y, indices)), x.dtype());
      const Value share = dy / ScatterNd(ScatterKind::kAdd, x_wins, indices, update_wins);
      backward.Add(0, share * x_wins);
      backward.Add(2, GatherNd(share, indices) * update_wins);
    }
  }
};

}  // namespace

void RegisterGatherOps(OpRegistry& ops) {
  ops.Core<GatherOp>(OpId::kGather);
  ops.Core<GatherNdOp>(OpId::kGatherNd);
  ops.Core<ScatterNdOp>(OpId::kScatterNd);
}

}  // namespace runnel
