// Reductions over axes.
#include "ops/array/rules.h"
#include "ops/math/combiners.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

using Mask = absl::InlinedVector<bool, 8>;

// Reduces [outer, length, inner] to [outer, blocks, inner]. Repeating this sums as a tree, which bounds the
// rounding error and gives the same answer on any number of threads.
absl::StatusOr<Tensor> ReduceBlocks(Context& context, const Reducer& reducer, const Tensor& x, int64_t outer,
                                    int64_t length, int64_t inner) {
  constexpr int64_t kColumnsAtOnce = 2048;
  const int64_t block = std::min<int64_t>(length, inner == 1 ? 2048 : 256);
  const int64_t blocks = CeilDiv(length, block);
  ASSIGN_OR_RETURN(Tensor out, context.Allocate(x.dtype(), {outer, blocks, inner}));
  const auto* from = x.data<std::byte>();
  auto* to = out.mutable_data<std::byte>();
  const int64_t width = reducer.width;
  const int64_t strips = CeilDiv(inner, kColumnsAtOnce);
  const double cost = kVectorNanoseconds * static_cast<double>(block * std::min(inner, kColumnsAtOnce));
  context.ParallelFor(outer * blocks * strips, cost, [&](int64_t begin, int64_t end) {
    if (inner == 1 && blocks == 1) {
      return reducer.reduce_rows(to + begin * width, from + begin * length * width, end - begin, length);
    }
    for (int64_t task = begin; task < end; ++task) {
      const int64_t result_row = task / strips;
      const int64_t column = task % strips * kColumnsAtOnce;
      const int64_t first = result_row % blocks * block;
      const int64_t rows = std::min(block, length - first);
      const std::byte* source = from + ((result_row / blocks * length + first) * inner + column) * width;
      std::byte* totals = to + (result_row * inner + column) * width;
      if (inner == 1) {
        reducer.reduce_rows(totals, source, 1, rows);
        continue;
      }
      const int64_t columns = std::min(kColumnsAtOnce, inner - column);
      reducer.fill_neutral(totals, columns);
      for (int64_t row = 0; row < rows; ++row)
        reducer.accumulate(totals, source + row * inner * width, columns);
    }
  });
  return out;
}

// The result has shape `result`, and is x itself when every reduced axis has size 1.
absl::StatusOr<Tensor> ReduceAxes(Context& context, const Reducer& reducer, Tensor x, const Mask& mask,
                                  Shape result) {
  const Shape shape = x.shape();
  int64_t count = 1;
  if (x.size() == 0) {
    ASSIGN_OR_RETURN(x, context.Allocate(x.dtype(), result));
    reducer.fill_neutral(x.mutable_data<std::byte>(), x.size());
    count = 0;
  }
  int64_t outer = 1;
  for (int axis = 0; axis < shape.rank() && count != 0;) {
    int64_t length = 1;
    for (; axis < shape.rank() && (mask[axis] || shape[axis] == 1); ++axis) length *= shape[axis];
    count *= length;
    const int64_t inner = SizeOfAxes(shape, axis, shape.rank());
    for (; length > 1; length = x.dim(1)) {
      ASSIGN_OR_RETURN(x, ReduceBlocks(context, reducer, x, outer, length, inner));
    }
    if (axis < shape.rank()) outer *= shape[axis++];
  }
  if (reducer.kind == ReduceKind::kMean && count != 1)
    reducer.divide(x.mutable_data<std::byte>(), x.size(), count);
  return x.View(std::move(result));
}

struct ReduceOp {
  static constexpr bool kMakesOwnOutputs = true;
  Reducer reducer;
  Axes axes;
  bool keep_dims;

  static ReduceOp Parse(NodeSpec& node) {
    const auto& [kind, axes, keep_dims] = node.As<op::Reduce>();
    return {ReducerFor(node, kind), axes, keep_dims};
  }

  Shape Reduced(const Shape& x, const Mask& mask) const {
    Shape shape;
    for (int i = 0; i < x.rank(); ++i) {
      if (!mask[i] || keep_dims) shape.push_back(mask[i] ? 1 : x[i]);
    }
    return shape;
  }

  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    ASSIGN_OR_RETURN(const Mask mask, AxisFlags(axes, x.rank()));
    return Reduced(x, mask);
  }

  absl::Status Run(Context& context, Tensor x, Tensor& out) const {
    ASSIGN_OR_RETURN(const Mask mask, AxisFlags(axes, x.rank()));
    Shape shape = Reduced(x.shape(), mask);
    ASSIGN_OR_RETURN(out, ReduceAxes(context, reducer, std::move(x), mask, std::move(shape)));
    return absl::OkStatus();
  }

  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    for (const int64_t axis : axes) {
      if (DimOrUnknown(x.shape(), axis) != 1) return {};
    }
    return {keep_dims || axes.empty() ? x : Squeeze(x, axes)};
  }

  Value WithKeptDims(Value reduced, int rank) const {
    if (keep_dims) return reduced;
    const Mask mask = OrThrow(AxisFlags(axes, rank));
    for (int i = 0; i < rank; ++i) {
      if (mask[i]) reduced = ExpandDims(reduced, i);
    }
    return reduced;
  }

  // Multiplies by all the other factors without dividing, since one of them may be zero.
  Value ProdGrad(Value x, Value dy) const {
    for (const int64_t axis : axes) {
      dy = dy * Conj(Cumulative(ReduceKind::kProd, x, axis, true, false) *
                     Cumulative(ReduceKind::kProd, x, axis, true, true));
      x = Reduce(ReduceKind::kProd, x, {axis}, true);
    }
    return dy;
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0);
    Value dy = WithKeptDims(backward.cotangent(), x.rank());
    if (reducer.kind == ReduceKind::kProd) return backward.Add(0, ProdGrad(x, dy));
    if (reducer.kind == ReduceKind::kMax || reducer.kind == ReduceKind::kMin) {
      const Value chosen = Cast(Equal(x, WithKeptDims(backward.output(), x.rank())), x.dtype());
      return backward.Add(0, chosen / Reduce(ReduceKind::kSum, chosen, axes, true) * dy);
    }
    if (reducer.kind == ReduceKind::kMean) {
      Value count = IntScalar(x.builder(), 1);
      for (const int64_t axis : axes) count = count * DimOf(x, axis);
      dy = dy / Cast(count, x.dtype());
    }
    backward.Add(0, BroadcastTo(dy, ShapeOf(x)));
  }
};

struct SumToShapeOp {
  static constexpr bool kMakesOwnOutputs = true;
  Reducer reducer;

  static SumToShapeOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {ReducerFor(node, ReduceKind::kSum)};
  }

  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& target) {
    ASSIGN_OR_RETURN(Shape shape, target.AsShape());
    if (!x.has_rank() || !shape.has_rank()) return shape;
    const bool fits =
        shape.rank() <= x.rank() &&
        std::equal(shape.begin(), shape.end(), x.end() - shape.rank(),
                   [](int64_t size, int64_t full) { return size == 1 || Compatible(size, full); });
    if (!fits) return Invalid("shape ", shape, " does not broadcast to ", x);
    return shape;
  }

  static Mask Summed(const Shape& x, const Shape& shape) {
    const int extra = x.rank() - shape.rank();
    Mask mask(x.rank(), true);
    for (int i = 0; i < shape.rank(); ++i) mask[extra + i] = shape[i] == 1 && x[extra + i] != 1;
    return mask;
  }

  absl::Status Run(Context& context, Tensor x, const Tensor& target, Tensor& out) const {
    ASSIGN_OR_RETURN(Shape shape, Infer(x.shape(), target));
    const Mask mask = Summed(x.shape(), shape);
    ASSIGN_OR_RETURN(out, ReduceAxes(context, reducer, std::move(x), mask, std::move(shape)));
    return absl::OkStatus();
  }

  static Values Simplify(const Values& inputs) {
    const Value x = inputs[0];
    if (inputs[1].constant() == nullptr || x.rank() < 0) return {};
    const Shape shape(IntsOf(*inputs[1].constant()));
    const Mask mask = Summed(x.shape(), shape);
    Axes axes;
    for (int i = 0; i < x.rank(); ++i) {
      if (mask[i]) axes.push_back(i);
    }
    return {Reshape(Reduce(ReduceKind::kSum, x, axes), inputs[1])};
  }

  static void Grad(Backward& backward) {
    backward.Add(0, BroadcastTo(backward.cotangent(), ShapeOf(backward.input(0))));
  }
};

}  // namespace

void RegisterReduceOps(OpRegistry& ops) {
  ops.Core<ReduceOp>(OpId::kReduce);
  ops.Core<SumToShapeOp>(OpId::kSumToShape);
}

}  // namespace runnel
