#include "graph/core_ops.h"

#include "core/dtypes.h"
#include "core/elements.h"

namespace runnel {

Value Apply(std::string_view op, const Values& inputs, const Attrs& attrs) {
  Require(!inputs.empty(), op, " needs an input");
  return inputs.front().builder().Add(op, inputs, attrs).at(0);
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
  if (x.dtype() == DType::kVariant) return Apply("ZerosLikeVariant", {x});
  const Value zero = x.builder().Const(OrThrow(Tensor::Zeros(x.dtype(), {})));
  return x.rank() == 0 ? zero : BroadcastTo(zero, ShapeOf(x));
}

Value OnesLike(Value x) {
  return x.rank() == 0 ? ScalarLike(x, 1) : BroadcastTo(ScalarLike(x, 1), ShapeOf(x));
}

Value operator-(Value x) { return Apply("Neg", {x}); }
Value operator+(Value a, Value b) {
  return Apply(a.dtype() == DType::kVariant ? "AddVariants" : "Add", {a, b});
}
Value operator-(Value a, Value b) { return Apply("Sub", {a, b}); }
Value operator*(Value a, Value b) { return Apply("Mul", {a, b}); }
Value operator/(Value a, Value b) { return Apply("Div", {a, b}); }
Value operator+(Value a, double b) { return a + ScalarLike(a, b); }
Value operator+(double a, Value b) { return ScalarLike(b, a) + b; }
Value operator-(Value a, double b) { return a - ScalarLike(a, b); }
Value operator-(double a, Value b) { return ScalarLike(b, a) - b; }
Value operator*(Value a, double b) { return a * ScalarLike(a, b); }
Value operator*(double a, Value b) { return ScalarLike(b, a) * b; }
Value operator/(Value a, double b) { return a / ScalarLike(a, b); }
Value operator/(double a, Value b) { return ScalarLike(b, a) / b; }
Value FloorDiv(Value a, Value b) { return Apply("FloorDiv", {a, b}); }
Value FloorMod(Value a, Value b) { return Apply("FloorMod", {a, b}); }
Value Rem(Value a, Value b) { return Apply("Rem", {a, b}); }
Value Pow(Value a, Value b) { return Apply("Pow", {a, b}); }
Value Maximum(Value a, Value b) { return Apply("Maximum", {a, b}); }
Value Minimum(Value a, Value b) { return Apply("Minimum", {a, b}); }
Value Maximum(Value a, double b) { return Maximum(a, ScalarLike(a, b)); }
Value Minimum(Value a, double b) { return Minimum(a, ScalarLike(a, b)); }

Value Equal(Value a, Value b) { return Apply("Equal", {a, b}); }
Value NotEqual(Value a, Value b) { return Apply("NotEqual", {a, b}); }
Value Less(Value a, Value b) { return Apply("Less", {a, b}); }
Value LessEqual(Value a, Value b) { return Apply("LessEqual", {a, b}); }
Value And(Value a, Value b) { return Apply("And", {a, b}); }
Value Or(Value a, Value b) { return Apply("Or", {a, b}); }
Value Xor(Value a, Value b) { return Apply("Xor", {a, b}); }
Value Greater(Value a, Value b) { return Less(b, a); }
Value GreaterEqual(Value a, Value b) { return LessEqual(b, a); }
Value Select(Value condition, Value a, Value b) { return Apply("Select", {condition, a, b}); }

Value Not(Value x) { return Apply("Not", {x}); }
Value Abs(Value x) { return Apply("Abs", {x}); }
Value Sign(Value x) { return Apply("Sign", {x}); }
Value Floor(Value x) { return Apply("Floor", {x}); }
Value Ceil(Value x) { return Apply("Ceil", {x}); }
Value Round(Value x) { return Apply("Round", {x}); }
Value Sqrt(Value x) { return Apply("Sqrt", {x}); }
Value Rsqrt(Value x) { return Apply("Rsqrt", {x}); }
Value Exp(Value x) { return Apply("Exp", {x}); }
Value Expm1(Value x) { return Apply("Expm1", {x}); }
Value Log(Value x) { return Apply("Log", {x}); }
Value Log1p(Value x) { return Apply("Log1p", {x}); }
Value Sin(Value x) { return Apply("Sin", {x}); }
Value Cos(Value x) { return Apply("Cos", {x}); }
Value Tanh(Value x) { return Apply("Tanh", {x}); }
Value Sigmoid(Value x) { return Apply("Sigmoid", {x}); }
Value Erf(Value x) { return Apply("Erf", {x}); }
Value Erfc(Value x) { return Apply("Erfc", {x}); }
Value IsNan(Value x) { return Apply("IsNan", {x}); }
Value IsFinite(Value x) { return Apply("IsFinite", {x}); }
Value Conj(Value x) { return kComplex.contains(x.dtype()) ? Apply("Conj", {x}) : x; }
Value Real(Value x) { return kComplex.contains(x.dtype()) ? Apply("Real", {x}) : x; }
Value Imag(Value x) { return kComplex.contains(x.dtype()) ? Apply("Imag", {x}) : ZerosLike(x); }
Value Complex(Value real, Value imaginary) { return Apply("Complex", {real, imaginary}); }
Value Cast(Value x, DType dtype) { return x.dtype() == dtype ? x : Apply("Cast", {x}, {{"dtype", dtype}}); }

Value Reduce(std::string_view kind, Value x, const Axes& axes, bool keep_dims) {
  return Apply("Reduce", {x}, {{"kind", kind}, {"axes", axes}, {"keep_dims", keep_dims}});
}

Value ReduceAll(std::string_view kind, Value x) { return Reduce(kind, Reshape(x, Axes{-1}), {0}); }
Value SumToShape(Value x, Value shape) { return Apply("SumToShape", {x, shape}); }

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
  return Reshape(Reduce("sum", x, axes), ShapeOf(like));
}

Value MatMul(Value a, Value b, bool transpose_a, bool transpose_b) {
  return Apply("MatMul", {a, b}, {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

Value ShapeOf(Value x, DType dtype) { return Apply("Shape", {x}, {{"dtype", dtype}}); }

Value DimOf(Value x, int64_t axis) {
  Builder& builder = x.builder();
  if (const int64_t size = DimOrUnknown(x.shape(), axis); Known(size)) return IntScalar(builder, size);
  if (axis >= 0 || x.rank() >= 0)
    return Gather(ShapeOf(x), IntScalar(builder, axis < 0 ? axis + x.rank() : axis));
  return Gather(Reverse(ShapeOf(x), {0}), IntScalar(builder, -1 - axis));
}

Value EnsureShape(Value x, const Shape& shape) {
  return Refines(x.shape(), shape) ? x : Apply("EnsureShape", {x}, {{"shape", shape}});
}

Value Reshape(Value x, Value shape) { return Apply("Reshape", {x, shape}); }
Value Reshape(Value x, const std::vector<int64_t>& shape) {
  return Reshape(x, IntsConst(x.builder(), shape));
}
Value ExpandDims(Value x, int64_t axis) { return Apply("ExpandDims", {x}, {{"axis", axis}}); }
Value Squeeze(Value x, const Axes& axes) { return Apply("Squeeze", {x}, {{"axes", axes}}); }
Value BroadcastTo(Value x, Value shape) { return Apply("BroadcastTo", {x, shape}); }
Value Transpose(Value x, const Axes& perm) { return Apply("Transpose", {x}, {{"perm", perm}}); }
Value Reverse(Value x, const Axes& axes) { return Apply("Reverse", {x}, {{"axes", axes}}); }
Value Concat(const Values& parts, int64_t axis) { return Apply("Concat", parts, {{"axis", axis}}); }

Value Stack(const Values& parts, int64_t axis) {
  Values expanded;
  for (Value part : parts) expanded.push_back(ExpandDims(part, axis));
  return expanded.size() == 1 ? expanded.front() : Concat(expanded, axis);
}

Values Split(Value x, int64_t axis, int64_t count) {
  return x.builder().Add("Split", {x}, {{"axis", axis}, {"count", count}});
}

Values Split(Value x, int64_t axis, int64_t count, Value sizes) {
  return x.builder().Add("Split", {x, sizes}, {{"axis", axis}, {"count", count}});
}

Value Slice(Value x, Value begin, Value size) { return Apply("Slice", {x, begin, size}); }
Value UpdateSlice(Value x, Value update, Value begin) { return Apply("UpdateSlice", {x, update, begin}); }
Value Pad(Value x, Value paddings, Value scalar) { return Apply("Pad", {x, paddings, scalar}); }
Value Tile(Value x, Value multiples) { return Apply("Tile", {x, multiples}); }
Value Range(Value start, Value limit, Value delta) { return Apply("Range", {start, limit, delta}); }

Value Gather(Value x, Value indices, int64_t axis, int64_t batch_dims) {
  return Apply("Gather", {x, indices}, {{"axis", axis}, {"batch_dims", batch_dims}});
}

Value GatherNd(Value x, Value indices) { return Apply("GatherNd", {x, indices}); }

Value ScatterNd(std::string_view kind, Value x, Value indices, Value updates) {
  return Apply("ScatterNd", {x, indices, updates}, {{"kind", kind}});
}

Attrs Window::ToAttrs() const {
  return {{"strides", strides}, {"dilations", dilations}, {"same", same}, {"pads", pads}};
}

Value Conv(Value x, Value filter, const Window& window) {
  return Apply("Conv", {x, filter}, window.ToAttrs());
}

Value ConvInputGrad(Value x_shape, Value filter, Value dy, const Window& window) {
  return Apply("ConvInputGrad", {x_shape, filter, dy}, window.ToAttrs());
}

Value ConvFilterGrad(Value x, Value filter_shape, Value dy, const Window& window) {
  return Apply("ConvFilterGrad", {x, filter_shape, dy}, window.ToAttrs());
}

Value Pool(std::string_view kind, Value x, const std::vector<int64_t>& sizes, const Window& window) {
  return Apply("Pool", {x}, window.ToAttrs().With("kind", kind).With("sizes", sizes));
}

Value Softmax(Value x) { return Apply("Softmax", {x}); }
Value LogSoftmax(Value x) { return Apply("LogSoftmax", {x}); }

void Check(Value condition, std::string message) {
  condition.builder().Add("Check", {condition}, {{"message", std::move(message)}});
}

Value ReadVariable(Value handle, DType dtype) {
  const TensorType* contents = handle.type().contents.get();
  const Shape shape = contents == nullptr ? Shape::UnknownRank() : contents->shape;
  return Apply("ReadVariable", {handle}, {{"dtype", dtype}, {"shape", shape}});
}
void AssignVariable(Value handle, Value value) { handle.builder().Add("AssignVariable", {handle, value}); }

}  // namespace runnel
