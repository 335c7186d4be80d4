// Functions that build the core ops, which runnel/extend/ops.h defines. Unless a comment says otherwise, one
// builds the op of its own name. A double stands for a constant of the other operand's dtype.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace runnel {

// Any op with one output. There must be an input.
Value Apply(const Op& op, const Values& inputs);
Value ApplyHost(std::string_view name, const Values& inputs, const Attrs& attrs = {});

// ---- Constants. These are Const nodes, or are built from other ops.

Value ScalarLike(Value like, double value);
Value IntScalar(Builder& builder, int64_t value, DType dtype = DType::kInt64);
Value IntsConst(Builder& builder, const std::vector<int64_t>& values, DType dtype = DType::kInt64);
Value Fill(Value shape, Value scalar);
Value ZerosLike(Value x);  // A variant gives one of zeros.
Value OnesLike(Value x);

// ---- Elementwise.

Value operator-(Value x);
Value operator+(Value a, Value b);  // Of variants too.
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator+(double a, Value b);
Value operator-(Value a, double b);
Value operator-(double a, Value b);
Value operator*(Value a, double b);
Value operator*(double a, Value b);
Value operator/(Value a, double b);
Value operator/(double a, Value b);
Value FloorDiv(Value a, Value b);
Value FloorMod(Value a, Value b);
Value Rem(Value a, Value b);
Value Pow(Value a, Value b);
Value Maximum(Value a, Value b);
Value Minimum(Value a, Value b);
Value Maximum(Value a, double b);
Value Minimum(Value a, double b);

Value Equal(Value a, Value b);
Value NotEqual(Value a, Value b);
Value Less(Value a, Value b);
Value LessEqual(Value a, Value b);
Value Greater(Value a, Value b);       // Less(b, a).
Value GreaterEqual(Value a, Value b);  // LessEqual(b, a).
Value And(Value a, Value b);
Value Or(Value a, Value b);
Value Xor(Value a, Value b);
Value Not(Value x);
Value Select(Value condition, Value a, Value b);

Value Abs(Value x);
Value Sign(Value x);
Value Floor(Value x);
Value Ceil(Value x);
Value Round(Value x);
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
Value Cast(Value x, DType dtype);  // x itself when it has that dtype.

// ---- Reductions and products.

Value Reduce(ReduceKind kind, Value x, const Axes& axes, bool keep_dims = false);
Value ReduceAll(ReduceKind kind, Value x);  // Reduce, of x as a vector.
Value SumToShape(Value x, Value shape);
Value SumLike(Value x, Value like);  // SumToShape, or less where the shapes are known.
Value MatMul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);

// ---- Shapes and data movement, on any dtype.

Value ShapeOf(Value x, DType dtype = DType::kInt64);
Value DimOf(Value x, int64_t axis);  // An int64 scalar, from ShapeOf.
Value EnsureShape(Value x, const Shape& shape);
Value Reshape(Value x, Value shape);
Value Reshape(Value x, const std::vector<int64_t>& shape);
Value ExpandDims(Value x, int64_t axis);
Value Squeeze(Value x, const Axes& axes);
Value BroadcastTo(Value x, Value shape);
Value Transpose(Value x, const Axes& perm);
Value Reverse(Value x, const Axes& axes);
Value Concat(const Values& parts, int64_t axis);
Value Stack(const Values& parts, int64_t axis = 0);  // ExpandDims and Concat.
Values Split(Value x, int64_t axis, int64_t count);
Values Split(Value x, int64_t axis, int64_t count, Value sizes);
Value Slice(Value x, Value begin, Value size);
Value UpdateSlice(Value x, Value update, Value begin);
Value Pad(Value x, Value paddings, Value scalar);
Value Tile(Value x, Value multiples);
Value Range(Value start, Value limit, Value delta);
Value Gather(Value x, Value indices, int64_t axis = 0, int64_t batch_dims = 0);
Value GatherNd(Value x, Value indices);
Value ScatterNd(ScatterKind kind, Value x, Value indices, Value updates);

// ---- Networks. Images are [batch, spatial..., channels], with one to three spatial axes.

Value Conv(Value x, Value filter, const Window& window);
Value ConvInputGrad(Value x_shape, Value filter, Value dy, const Window& window);
Value ConvFilterGrad(Value x, Value filter_shape, Value dy, const Window& window);
Value Pool(PoolKind kind, Value x, const std::vector<int64_t>& sizes, const Window& window);
Value Softmax(Value x);
Value LogSoftmax(Value x);

// ---- Checks, marks and state.

void Check(Value condition, std::string message);
Value StopGradient(Value x);  // x itself, unless the graph keeps gradient marks.
// The handle's type has the variable's dtype and static shape as its contents.
Value ReadVariable(Value handle, DType dtype);
void AssignVariable(Value handle, Value value);

}  // namespace runnel
