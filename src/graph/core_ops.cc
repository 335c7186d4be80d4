#include "graph/core_ops.h"

#include "core/dtypes.h"
#include "core/elements.h"

namespace runnel {

namespace {

// Products of 16-bit floats are summed in float32, and rounded once.
template <class T>
Value Product(T product, const Values& inputs, DType factors) {
  product.accumulator = kHalves.contains(factors) ? DType::kFloat32 : factors;
  return Cast(Apply(std::move(product), inputs), factors);
}

}  // namespace

Value Apply(const Op& op, const Values& inputs) {
  Require(!inputs.empty(), op.name(), " needs an input");
  return inputs.front().builder().Add(op, inputs).at(0);
}

Value ApplyHost(std::string_view name, const Values& inputs, const Attrs& attrs) {
  Require(!inputs.empty(), name, " needs an input");
  return inputs.front().builder().AddHost(name, inputs, attrs).at(0);
}

Value ScalarLike(Value like, double value) {
  Require(kPlain.contains(like.dtype()), "expected numbers, but got ", like.dtype());
  return like.builder().Const(ScalarOf(like.dtype(), value));
}

Value IntScalar(Builder& builder, int64_t value, DType dtype) {
  if (!kIndices.contains(dtype)) return Cast(IntScalar(builder, value), dtype);
  return builder.Const(IntVector(dtype, {&value, 1}).View({}));
}

Value IntsConst(Builder& builder, const std::vector<int64_t>& values, DType dtype) {
  if (!kIndices.contains(dtype)) return Cast(IntsConst(builder, values), dtype);
  return builder.Const(IntVector(dtype, values));
}

Value Fill(Value shape, Value scalar) { return BroadcastTo(EnsureShape(scalar, {}), shape); }

Value ZerosLike(Value x) {
  if (x.dtype() == DType::kVariant) return ApplyHost("ZerosLikeVariant", {x});
  const Value zero = x.builder().Const(OrThrow(Tensor::Zeros(x.dtype(), {})));
  return x.rank() == 0 ? zero : BroadcastTo(zero, ShapeOf(x));
}

Value OnesLike(Value x) {
  return x.rank() == 0 ? ScalarLike(x, 1) : BroadcastTo(ScalarLike(x, 1), ShapeOf(x));
}

Value operator-(Value x) { return Apply(OpId::kNeg, {x}); }
Value operator+(Value a, Value b) {
  return a.dtype() == DType::kVariant ? ApplyHost("AddVariants", {a, b}) : Apply(OpId::kAdd, {a, b});
}
Value operator-(Value a, Value b) { return Apply(OpId::kSub, {a, b}); }
Value operator*(Value a, Value b) { return Apply(OpId::kMul, {a, b}); }
Value operator/(Value a, Value b) { return Apply(OpId::kDiv, {a, b}); }
Value operator+(Value a, double b) { return a + ScalarLike(a, b); }
Value operator+(double a, Value b) { return ScalarLike(b, a) + b; }
Value operator-(Value a, double b) { return a - ScalarLike(a, b); }
Value operator-(double a, Value b) { return ScalarLike(b, a) - b; }
Value operator*(Value a, double b) { return a * ScalarLike(a, b); }
Value operator*(double a, Value b) { return ScalarLike(b, a) * b; }
Value operator/(Value a, double b) { return a / ScalarLike(a, b); }
Value operator/(double a, Value b) { return ScalarLike(b, a) / b; }
Value FloorDiv(Value a, Value b) { return Apply(OpId::kFloorDiv, {a, b}); }
Value FloorMod(Value a, Value b) { return Apply(OpId::kFloorMod, {a, b}); }
Value Rem(Value a, Value b) { return Apply(OpId::kRem, {a, b}); }
Value Pow(Value a, Value b) { return Apply(OpId::kPow, {a, b}); }
Value Maximum(Value a, Value b) { return Apply(OpId::kMaximum, {a, b}); }
Value Minimum(Value a, Value b) { return Apply(OpId::kMinimum, {a, b}); }
Value Maximum(Value a, double b) { return Maximum(a, ScalarLike(a, b)); }
Value Minimum(Value a, double b) { return Minimum(a, ScalarLike(a, b)); }

Value Equal(Value a, Value b) { return Apply(OpId::kEqual, {a, b}); }
Value NotEqual(Value a, Value b) { return Apply(OpId::kNotEqual, {a, b}); }
Value Less(Value a, Value b) { return Apply(OpId::kLess, {a, b}); }
Value LessEqual(Value a, Value b) { return Apply(OpId::kLessEqual, {a, b}); }
Value And(Value a, Value b) { return Apply(OpId::kAnd, {a, b}); }
Value Or(Value a, Value b) { return Apply(OpId::kOr, {a, b}); }
Value Xor(Value a, Value b) { return Apply(OpId::kXor, {a, b}); }
Value Greater(Value a, Value b) { return Less(b, a); }
Value GreaterEqual(Value a, Value b) { return LessEqual(b, a); }
Value Select(Value condition, Value a, Value b) { return Apply(OpId::kSelect, {condition, a, b}); }

Value Not(Value x) { return Apply(OpId::kNot, {x}); }
Value Abs(Value x) { return Apply(OpId::kAbs, {x}); }
Value Sign(Value x) { return Apply(OpId::kSign, {x}); }
Value Floor(Value x) { return Apply(OpId::kFloor, {x}); }
Value Ceil(Value x) { return Apply(OpId::kCeil, {x}); }
Value Round(Value x) { return Apply(OpId::kRound, {x}); }
Value Sqrt(Value x) { return Apply(OpId::kSqrt, {x}); }
Value Rsqrt(Value x) { return Apply(OpId::kRsqrt, {x}); }
Value Exp(Value x) { return Apply(OpId::kExp, {x}); }
Value Expm1(Value x) { return Apply(OpId::kExpm1, {x}); }
Value Log(Value x) { return Apply(OpId::kLog, {x}); }
Value Log1p(Value x) { return Apply(OpId::kLog1p, {x}); }
Value Sin(Value x) { return Apply(OpId::kSin, {x}); }
Value Cos(Value x) { return Apply(OpId::kCos, {x}); }
Value Tanh(Value x) { return Apply(OpId::kTanh, {x}); }
Value Sigmoid(Value x) { return Apply(OpId::kSigmoid, {x}); }
Value Erf(Value x) { return Apply(OpId::kErf, {x}); }
Value Erfc(Value x) { return Apply(OpId::kErfc, {x}); }
Value IsNan(Value x) { return Apply(OpId::kIsNan, {x}); }
Value IsFinite(Value x) { return Apply(OpId::kIsFinite, {x}); }
Value Conj(Value x) { return kComplex.contains(x.dtype()) ? Apply(OpId::kConj, {x}) : x; }
Value Real(Value x) { return kComplex.contains(x.dtype()) ? Apply(OpId::kReal, {x}) : x; }
Value Imag(Value x) { return kComplex.contains(x.dtype()) ? Apply(OpId::kImag, {x}) : ZerosLike(x); }
Value Complex(Value real, Value imaginary) { return Apply(OpId::kComplex, {real, imaginary}); }
Value Cast(Value x, DType dtype) { return x.dtype() == dtype ? x : Apply(op::Cast{dtype}, {x}); }

Value Reduce(ReduceKind kind, Value x, const Axes& axes, bool keep_dims) {
  return Apply(op::Reduce{kind, axes, keep_dims}, {x});
}

Value ReduceAll(ReduceKind kind, Value x) { return Reduce(kind, Reshape(x, Axes{-1}), {0}); }
Value SumToShape(Value x, Value shape) { return Apply(OpId::kSumToShape, {x, shape}); }

Value SumLike(Value x, Value like) {
  if (!x.shape().is_static() || !like.shape().is_static() || like.rank() > x.rank()) {
    return SumToShape(x, ShapeOf(like));
  }
  if (x.shape() == like.shape()) return x;
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int own = axis - (x.rank() - like.rank());
    if (own < 0 || like.shape()[own] != x.shape()[axis]) axes.push_back(axis);
  }
  return Reshape(Reduce(ReduceKind::kSum, x, axes), ShapeOf(like));
}

Value MatMul(Value a, Value b, bool transpose_a, bool transpose_b) {
  return Product(op::MatMul{transpose_a, transpose_b}, {a, b}, a.dtype());
}

Value ShapeOf(Value x, DType dtype) { return Apply(op::Shape{dtype}, {x}); }

Value DimOf(Value x, int64_t axis) {
  Builder& builder = x.builder();
  if (const int64_t size = DimOrUnknown(x.shape(), axis); Known(size)) return IntScalar(builder, size);
  if (axis >= 0 || x.rank() >= 0)
    return Gather(ShapeOf(x), IntScalar(builder, axis < 0 ? axis + x.rank() : axis));
  return Gather(Reverse(ShapeOf(x), {0}), IntScalar(builder, -1 - axis));
}

Value EnsureShape(Value x, const Shape& shape) {
  return Refines(x.shape(), shape) ? x : Apply(op::EnsureShape{shape}, {x});
}

Value Reshape(Value x, Value shape) { return Apply(OpId::kReshape, {x, shape}); }
Value Reshape(Value x, const std::vector<int64_t>& shape) {
  return Reshape(x, IntsConst(x.builder(), shape));
}
Value ExpandDims(Value x, int64_t axis) { return Apply(op::ExpandDims{axis}, {x}); }
Value Squeeze(Value x, const Axes& axes) { return Apply(op::Squeeze{axes}, {x}); }
Value BroadcastTo(Value x, Value shape) { return Apply(OpId::kBroadcastTo, {x, shape}); }
Value Transpose(Value x, const Axes& perm) { return Apply(op::Transpose{perm}, {x}); }
Value Reverse(Value x, const Axes& axes) { return Apply(op::Reverse{axes}, {x}); }
Value Concat(const Values& parts, int64_t axis) { return Apply(op::Concat{axis}, parts); }

Value Stack(const Values& parts, int64_t axis) {
  Values expanded;
  for (Value part : parts) expanded.push_back(ExpandDims(part, axis));
  return expanded.size() == 1 ? expanded.front() : Concat(expanded, axis);
}

Values Split(Value x, int64_t axis, int64_t count) { return x.builder().Add(op::Split{axis, count}, {x}); }

Values Split(Value x, int64_t axis, int64_t count, Value sizes) {
  return x.builder().Add(op::Split{axis, count}, {x, sizes});
}

Value Slice(Value x, Value begin, Value size) { return Apply(OpId::kSlice, {x, begin, size}); }
Value UpdateSlice(Value x, Value update, Value begin) {
  return Apply(OpId::kUpdateSlice, {x, update, begin});
}
Value Pad(Value x, Value paddings, Value scalar) { return Apply(OpId::kPad, {x, paddings, scalar}); }
Value Tile(Value x, Value multiples) { return Apply(OpId::kTile, {x, multiples}); }
Value Range(Value start, Value limit, Value delta) { return Apply(OpId::kRange, {start, limit, delta}); }

Value Gather(Value x, Value indices, int64_t axis, int64_t batch_dims) {
  return Apply(op::Gather{axis, batch_dims}, {x, indices});
}

Value GatherNd(Value x, Value indices) { return Apply(OpId::kGatherNd, {x, indices}); }

Value ScatterNd(ScatterKind kind, Value x, Value indices, Value updates) {
  return Apply(op::ScatterNd{kind}, {x, indices, updates});
}

Value Conv(Value x, Value filter, const Window& window) {
  return Product(op::Conv{window}, {x, filter}, x.dtype());
}

Value ConvInputGrad(Value x_shape, Value filter, Value dy, const Window& window) {
  return Product(op::ConvInputGrad{window}, {x_shape, filter, dy}, dy.dtype());
}

Value ConvFilterGrad(Value x, Value filter_shape, Value dy, const Window& window) {
  return Product(op::ConvFilterGrad{window}, {x, filter_shape, dy}, dy.dtype());
}

Value Pool(PoolKind kind, Value x, const std::vector<int64_t>& sizes, const Window& window) {
  return Apply(op::Pool{kind, {sizes, window}}, {x});
}

Value Softmax(Value x) { return Apply(OpId::kSoftmax, {x}); }
Value LogSoftmax(Value x) { return Apply(OpId::kLogSoftmax, {x}); }

void Check(Value condition, std::string message) {
  condition.builder().Add(op::Check{std::move(message)}, {condition});
}

Value ReadVariable(Value handle, DType dtype) {
  const TensorType* contents = handle.type().contents.get();
  const Shape shape = contents == nullptr ? Shape::UnknownRank() : contents->shape;
  return Apply(op::ReadVariable{dtype, shape}, {handle});
}
void AssignVariable(Value handle, Value value) {
  handle.builder().Add(op::AssignVariable{}, {handle, value});
}

}  // namespace runnel
