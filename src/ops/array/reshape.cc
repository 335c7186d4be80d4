// Ops that read or change a tensor's shape, and leave its elements where they are.
#include <cstring>
#include <limits>

#include "core/limits.h"
#include "core/storage.h"
#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

struct ShapeOp {
  DType dtype;

  static ShapeOp Parse(NodeSpec& node) {
    const DType dtype = node.As<op::Shape>().dtype;
    Require(kIndices.contains(dtype), "a shape cannot have dtype ", dtype);
    node.Output(dtype);
    return {dtype};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x) { return Shape{x.rank()}; }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& /*context*/, const Tensor& x, Tensor& out) const {
    for (const int64_t size : x.shape()) {
      if (dtype == DType::kInt32 && size > std::numeric_limits<int32_t>::max()) {
        return Invalid("shape ", x.shape(), " does not fit in int32");
      }
    }
    out = IntVector(dtype, x.shape().dims());
    return absl::OkStatus();
  }
};

struct EnsureShapeOp {
  Shape shape;

  static EnsureShapeOp Parse(NodeSpec& node) { return {node.As<op::EnsureShape>().shape}; }
  absl::Status Verify(const Shape& x) const {
    return Compatible(x, shape) ? absl::OkStatus() : Invalid("expected shape ", shape, ", but got ", x);
  }
  absl::StatusOr<TensorType> Infer(const Operand& x) const {
    RETURN_IF_ERROR(Verify(x.shape));
    ASSIGN_OR_RETURN(Shape merged, Merge(x.shape, shape));
    return TensorType{x.dtype, std::move(merged),
                      x.contents == nullptr ? nullptr : std::make_shared<TensorType>(*x.contents)};
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& /*context*/, Tensor x, Tensor& out) const {
    out = std::move(x);
    return Verify(out.shape());
  }
  Values Simplify(const Values& inputs) const {
    return Refines(inputs[0].shape(), shape) ? inputs : Values();
  }
  static void Grad(Backward& backward) { backward.Add(0, backward.cotangent()); }
};

// The part that Reshape, ExpandDims and Squeeze share.
struct Reshaping {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::Status ViewAs(Context& context, const Tensor& x, absl::StatusOr<Shape> shape, Tensor& out) {
    RETURN_IF_ERROR(shape.status());
    if (x.size() > 0) {
      out = x.View(*std::move(shape));
    } else {
      // Only the allocator bounds the other sizes of an empty tensor.
      ASSIGN_OR_RETURN(out, context.Allocate(x.dtype(), *std::move(shape)));
    }
    return absl::OkStatus();
  }
  static Values AsReshape(Value x, const absl::StatusOr<Shape>& shape) {
    if (!x.shape().is_static()) return {};
    return {Reshape(x, SizesOf(*shape))};
  }
  static void Grad(Backward& backward) {
    backward.Add(0, Reshape(backward.cotangent(), ShapeOf(backward.input(0))));
  }
};

int64_t ProductOfPositive(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t size : shape) product = MultiplyDims(product, std::max<int64_t>(size, 1));
  return product;
}

bool Holds(const Shape& shape, int64_t size) {
  return std::find(shape.begin(), shape.end(), size) != shape.end();
}

struct ReshapeOp : Reshaping {
  static ReshapeOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& sizes) {
    // Old graphs give a vector's size as a scalar.
    ASSIGN_OR_RETURN(const int rank, sizes.shape.rank() == 0 ? 1 : AxisCount(sizes.shape, "the shape"));
    if (rank < 0) return Shape::UnknownRank();
    Shape shape;
    int free_axis = -1;
    int open_axis = -1;
    int open_count = 0;
    for (const std::optional<int64_t>& size : ElementsOf(sizes, rank)) {
      if (size.value_or(0) < -1) return Invalid("cannot reshape to the negative size ", *size);
      if (size == -1 && free_axis >= 0)
        return Invalid("sizes ", free_axis, " and ", shape.rank(), " are both -1");
      if (size == -1) free_axis = shape.rank();
      if (!Known(size.value_or(-1))) {
        open_axis = shape.rank();
        ++open_count;
      }
      shape.push_back(size.value_or(Shape::kUnknown));
    }
    const int64_t count = x.num_elements();
    const bool has_zero = Holds(shape, 0);
    if (!Known(count) || open_count > 1 || (open_count == 1 && free_axis < 0 && has_zero)) return shape;
    if (open_count == 1) {
      // As in TensorFlow, a -1 beside a 0 takes up the sizes that are not 0.
      shape[open_axis] = (has_zero ? ProductOfPositive(x) : count) / ProductOfPositive(shape);
    }
    if (shape.num_elements() == count) return shape;
    return Invalid("cannot reshape the ", count, " elements of shape ", x, " to ",
                   open_count == 1 ? WithSize(shape, open_axis, Shape::kUnknown) : shape);
  }
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& sizes, Tensor& out) {
    return ViewAs(context, x, Infer(x.shape(), sizes), out);
  }
  static Values Simplify(const Values& inputs) {
    const Value x = inputs[0];
    if (x.op() == OpId::kExpandDims || x.op() == OpId::kSqueeze) {
      if (!x.shape().is_static()) return {Reshape(x.inputs()[0], inputs[1])};
    }
    if (inputs[1].constant() == nullptr) return {};
    const Shape shape = *Infer(x.shape(), *inputs[1].constant());
    if (!shape.is_static() && Holds(shape, 0)) return {};
    if (shape == x.shape()) return {x};
    if (x.op() == OpId::kReshape) return {Reshape(x.inputs()[0], SizesOf(shape))};
    return {};
  }
};

struct ExpandDimsOp : Reshaping {
  int64_t axis;

  static ExpandDimsOp Parse(NodeSpec& node) { return {{}, node.As<op::ExpandDims>().axis}; }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    if (x.rank() >= kMaxRank) return Invalid("rank ", x.rank() + 1, " is above the limit of ", kMaxRank);
    ASSIGN_OR_RETURN(const int position, ResolveAxis(axis, x.rank() + 1));
    return WithNewAxis(x, position, 1);
  }
  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    return ViewAs(context, x, Infer(x.shape()), out);
  }
  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    if (x.op() == OpId::kSqueeze && x.As<op::Squeeze>()->axes == Axes{axis} &&
        x.inputs()[0].shape() == *Infer(x.shape())) {
      return {x.inputs()[0]};
    }
    return AsReshape(x, Infer(x.shape()));
  }
};

struct SqueezeOp : Reshaping {
  Axes axes;

  static SqueezeOp Parse(NodeSpec& node) { return {{}, node.As<op::Squeeze>().axes}; }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank() || (axes.empty() && !x.is_static())) return Shape::UnknownRank();
    absl::InlinedVector<bool, 8> named(x.rank(), false);
    for (const int64_t axis : axes) {
      ASSIGN_OR_RETURN(const int position, ResolveAxis(axis, x.rank()));
      if (!Compatible(x[position], 1)) return Invalid("cannot squeeze axis ", axis, " of shape ", x);
      named[position] = true;
    }
    Shape shape;
    for (int i = 0; i < x.rank(); ++i) {
      if (axes.empty() ? x[i] != 1 : !named[i]) shape.push_back(x[i]);
    }
    return shape;
  }
  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    return ViewAs(context, x, Infer(x.shape()), out);
  }
  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    if (x.op() == OpId::kExpandDims && axes == Axes{x.As<op::ExpandDims>()->axis}) return {x.inputs()[0]};
    return AsReshape(x, Infer(x.shape()));
  }
};

struct BitcastOp {
  DType dtype;
  int64_t from_width;
  int64_t to_width;

  static BitcastOp Parse(NodeSpec& node) {
    const DType to = node.As<op::Bitcast>().dtype;
    node.Output(to);
    // A bool that held other bits than 0 or 1 would be undefined.
    Require((kNumeric | kHalves).contains(to), "cannot bitcast to ", to);
    return {to, static_cast<int64_t>(ElementSize(node.Expect(0, kPlain))),
            static_cast<int64_t>(ElementSize(to))};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank() || from_width == to_width) return x;
    if (from_width > to_width) {
      if (x.rank() >= kMaxRank) return Invalid("rank ", x.rank() + 1, " is above the limit of ", kMaxRank);
      return WithNewAxis(x, x.rank(), from_width / to_width);
    }
    if (x.rank() == 0 || !Compatible(x.back(), to_width / from_width)) {
      return Invalid("a bitcast to ", dtype, " needs a last size of ", to_width / from_width,
                     ", but the shape is ", x);
    }
    return SubShape(x, 0, x.rank() - 1);
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    ASSIGN_OR_RETURN(Shape shape, Infer(x.shape()));
    if (reinterpret_cast<uintptr_t>(x.bytes().data()) % to_width == 0) {
      out = TensorStorage::Reinterpret(x, dtype, std::move(shape));
    } else {
      ASSIGN_OR_RETURN(out, context.Allocate(dtype, std::move(shape)));
      std::memcpy(out.mutable_bytes().data(), x.bytes().data(), x.bytes().size());
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterReshapeOps(OpRegistry& ops) {
  ops.Core<ShapeOp>(OpId::kShape);
  ops.Core<EnsureShapeOp>(OpId::kEnsureShape);
  ops.Core<ReshapeOp>(OpId::kReshape);
  ops.Core<ExpandDimsOp>(OpId::kExpandDims);
  ops.Core<SqueezeOp>(OpId::kSqueeze);
  ops.Core<BitcastOp>(OpId::kBitcast);
}

}  // namespace runnel
