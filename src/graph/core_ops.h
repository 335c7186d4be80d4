// The core ops that families, gradients, rewrites and devices share, as functions that build them.
//
// Unless a comment says otherwise, a function builds the one core op of its own name, its Values are the
// inputs in order, and its other parameters are attributes of the same names. Axes may be negative. Shapes,
// indices and offsets are int32 or int64. Other operands have one dtype; a double stands for a constant of
// it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace runnel {

using Axes = std::vector<int64_t>;

// Any op with one output, by name. There must be an input.
Value Apply(std::string_view op, const Values& inputs, const Attrs& attrs = {});

// ---- Constants. These are Const nodes, or are built from other ops.

Value ScalarLike(Value like, double value);
Value IntScalar(Builder& builder, int64_t value, DType dtype = DType::kInt64);
Value IntsConst(Builder& builder, const std::vector<int64_t>& values, DType dtype = DType::kInt64);
Value Fill(Value shape, Value scalar);
Value ZerosLike(Value x);  // A variant gives the core op "ZerosLikeVariant".
Value OnesLike(Value x);

// ---- Elementwise, with NumPy's broadcasting. They take halves too, and integers wrap around.

Value operator-(Value x);           // "Neg".
Value operator+(Value a, Value b);  // "Add". Variants give the core op "AddVariants".
Value operator-(Value a, Value b);  // "Sub".
Value operator*(Value a, Value b);  // "Mul".
Value operator/(Value a, Value b);  // "Div". Integers truncate, and a zero divisor of theirs is an error.
Value operator+(Value a, double b);
Value operator+(double a, Value b);
Value operator-(Value a, double b);
Value operator-(double a, Value b);
Value operator*(Value a, double b);
Value operator*(double a, Value b);
Value operator/(Value a, double b);
Value operator/(double a, Value b);
Value FloorDiv(Value a, Value b);
Value FloorMod(Value a, Value b);  // Has the divisor's sign.
Value Rem(Value a, Value b);       // Has the dividend's sign.
Value Pow(Value a, Value b);
Value Maximum(Value a, Value b);  // NaN if either is. Relu is Maximum(x, 0).
Value Minimum(Value a, Value b);
Value Maximum(Value a, double b);
Value Minimum(Value a, double b);

Value Equal(Value a, Value b);  // Also on bool and string.
Value NotEqual(Value a, Value b);
Value Less(Value a, Value b);
Value LessEqual(Value a, Value b);
Value Greater(Value a, Value b);       // Less(b, a).
Value GreaterEqual(Value a, Value b);  // LessEqual(b, a).
Value And(Value a, Value b);           // These four are logical on bool, and bitwise on integers.
Value Or(Value a, Value b);
Value Xor(Value a, Value b);
Value Not(Value x);
Value Select(Value condition, Value a, Value b);  // Any dtype.

Value Abs(Value x);  // Real for a complex input.
Value Sign(Value x);
Value Floor(Value x);
Value Ceil(Value x);
Value Round(Value x);  // Ties to even.
Value Sqrt(Value x);
Value Rsqrt(Value x);
Value Exp(Value x);
Value Expm1(Value x);
Value Log(Value x);
Value Log1p(Value x);
Value Sin(Value x);
Value Cos(Value x);
Value Tanh(Value x);
Value Sigmoid(Value x);
Value Erf(Value x);
Value Erfc(Value x);
Value IsNan(Value x);
Value IsFinite(Value x);
Value Conj(Value x);  // These two are x itself when it is real.
Value Real(Value x);
Value Imag(Value x);
Value Complex(Value real, Value imaginary);
Value Cast(Value x, DType dtype);  // As TensorFlow's; x itself when it has that dtype.

// ---- Reductions and products.

// Attribute "kind" is "sum", "mean", "prod", "max" or "min"; on bool, max is any and min is all.
// No axes reduce nothing.
Value Reduce(std::string_view kind, Value x, const Axes& axes, bool keep_dims = false);
Value ReduceAll(std::string_view kind, Value x);  // Reduce, of x as a vector.
// Sums over the axes along which a tensor of `shape` was broadcast to x's shape.
Value SumToShape(Value x, Value shape);
Value SumLike(Value x, Value like);  // SumToShape, or less where the shapes are known.
// Multiplies the last two axes, and broadcasts the others. Both ranks are 2 or more.
Value MatMul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);

// ---- Shapes and data movement, on any dtype.

Value ShapeOf(Value x, DType dtype = DType::kInt64);  // "Shape".
Value DimOf(Value x, int64_t axis);                   // An int64 scalar, from ShapeOf.
// x itself; an error unless its shape is compatible with the attribute "shape", which its type then has.
Value EnsureShape(Value x, const Shape& shape);
Value Reshape(Value x, Value shape);  // One size may be -1.
Value Reshape(Value x, const std::vector<int64_t>& shape);
Value ExpandDims(Value x, int64_t axis);
Value Squeeze(Value x, const Axes& axes);  // No axes means every axis of size 1.
Value BroadcastTo(Value x, Value shape);
Value Transpose(Value x, const Axes& perm);
Value Reverse(Value x, const Axes& axes);
Value Concat(const Values& parts, int64_t axis);
Value Stack(const Values& parts, int64_t axis = 0);  // ExpandDims and Concat.
// Equal parts; or, with a second input, parts of those sizes, one of which may be -1. Attribute "count".
Values Split(Value x, int64_t axis, int64_t count);
Values Split(Value x, int64_t axis, int64_t count, Value sizes);
Value Slice(Value x, Value begin, Value size);  // A size of -1 goes to the end. Out of bounds is an error.
// x with `update`, of the same rank, written at `begin`. Out of bounds is an error.
Value UpdateSlice(Value x, Value update, Value begin);
Value Pad(Value x, Value paddings, Value scalar);  // `paddings` is [rank, 2], and not negative.
Value Tile(Value x, Value multiples);
Value Range(Value start, Value limit, Value delta);
// As TensorFlow's GatherV2 and GatherNd: an index out of range is an error.
Value Gather(Value x, Value indices, int64_t axis = 0, int64_t batch_dims = 0);
Value GatherNd(Value x, Value indices);
// x with `updates` combined, in order, into the slices that GatherNd(x, indices) would read. Attribute "kind"
// is "set", "add", "mul", "div", "max" or "min". An index out of range is an error.
Value ScatterNd(std::string_view kind, Value x, Value indices, Value updates);

// ---- Networks. Images are [batch, spatial..., channels], with one to three spatial axes.

// Its fields are attributes. Lists have an entry for each spatial axis.
struct Window {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  bool same = false;          // TensorFlow's SAME padding, in place of `pads`.
  std::vector<int64_t> pads;  // Before and after each spatial axis. All zero when `same`.

  Attrs ToAttrs() const;
};
// `filter` is [spatial..., channels / groups, outputs], and its shape gives the number of groups. A depthwise
// convolution has a group for each channel.
Value Conv(Value x, Value filter, const Window& window);
// The gradients of Conv. The first is also the transposed convolution.
Value ConvInputGrad(Value x_shape, Value filter, Value dy, const Window& window);
Value ConvFilterGrad(Value x, Value filter_shape, Value dy, const Window& window);
// Attribute "kind" is "max" or "avg"; an average leaves the padding out. Dilations are 1.
Value Pool(std::string_view kind, Value x, const std::vector<int64_t>& sizes, const Window& window);
Value Softmax(Value x);  // These two work along the last axis.
Value LogSoftmax(Value x);

// ---- Checks, marks and state.

// Fails the run with INVALID_ARGUMENT and the attribute "message" unless every element of `condition` is
// true.
void Check(Value condition, std::string message);
Value StopGradient(Value x);  // x itself, unless the graph keeps gradient marks.
// The handle's type has the variable's dtype and static shape as its contents.
Value ReadVariable(Value handle, DType dtype);
void AssignVariable(Value handle, Value value);

}  // namespace runnel
