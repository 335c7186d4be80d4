// The ops that graphs are made of, for passes and devices alike. An op is an id from ops.def and, if it has
// parameters, a struct:
//
//   if (node.op == OpId::kSoftmax) ...
//   if (const auto* product = node.As<op::MatMul>()) Use(product->transpose_b);
//
// Axes may be negative, and count from the end. Shapes, indices and offsets are int32 or int64 inputs. An
// op's other inputs share one dtype.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "runnel/export.h"
#include "runnel/extend/attrs.h"
#include "runnel/extend/op_traits.h"
#include "runnel/tensor.h"

namespace runnel {

enum class OpId : uint16_t {
#define RUNNEL_OP(name, traits) k##name,
#include "runnel/extend/ops.def"
};

inline constexpr OpId kAllOps[] = {
#define RUNNEL_OP(name, traits) OpId::k##name,
#include "runnel/extend/ops.def"
};

RUNNEL_API std::string_view NameOf(OpId id);
RUNNEL_API const OpTraits& TraitsOf(OpId id);

// An id with its struct. Immutable, and cheap to copy.
class RUNNEL_API Op {
 public:
  Op(OpId id) : id_(id) {}  // For an op without a struct.
  template <class T, OpId kId = T::kId>
  Op(T parameters) : id_(kId), parameters_(std::make_shared<const T>(std::move(parameters))) {}

  OpId id() const { return id_; }
  // Null for another op.
  template <class T>
  const T* As() const {
    return id_ == T::kId ? static_cast<const T*>(parameters_.get()) : nullptr;
  }
  // These two give a host op's own.
  std::string_view name() const;
  const OpTraits& traits() const;
  bool is_complete() const;  // False if it was made from an id that needs a struct.

  bool operator==(OpId id) const { return id_ == id; }
  // Floats compare by their bits, and large tensors by their address.
  bool operator==(const Op& other) const;
  size_t Hash() const;
  std::string ParametersText() const;  // Such as " transpose_a=false transpose_b=true".

 private:
  OpId id_;
  std::shared_ptr<const void> parameters_;
};

struct Graph;

using Axes = std::vector<int64_t>;

// On bool, kMax is "any" and kMin is "all".
enum class ReduceKind : uint8_t { kSum, kMean, kProd, kMax, kMin, kLogSumExp };
enum class ScatterKind : uint8_t { kSet, kAdd, kMul, kDiv, kMax, kMin };
// The middle two read only that triangle. For the last, the matrix's rows are the diagonals above, on and
// below.
enum class SolveKind : uint8_t { kGeneral, kLower, kUpper, kTridiagonal };
enum class PoolKind : uint8_t { kMax, kAverage };
enum class FourierKind : uint8_t {
  kForward,
  kInverse,      // Divides by the length.
  kReal,         // From `length` real numbers to the first length / 2 + 1 bins.
  kRealInverse,  // And back.
};

// Lists a struct's fields, by which it is compared and printed.
#define RUNNEL_FIELDS(...)                                 \
  static constexpr const char* kFieldNames = #__VA_ARGS__; \
  auto fields() const { return std::tie(__VA_ARGS__); }
#define RUNNEL_OP_FIELDS(name, ...)          \
  static constexpr OpId kId = OpId::k##name; \
  RUNNEL_FIELDS(__VA_ARGS__)

// How a window slides over an image. Lists have an entry for each spatial axis.
struct Window {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  // In place of `pads`: as little padding as gives ceil(size / stride) outputs, with any odd pixel at the
  // end.
  bool same = false;
  std::vector<int64_t> pads;  // Before and after each axis. All zero when `same`.
  RUNNEL_FIELDS(strides, dilations, same, pads)
};

// A window that pools. Its dilations are 1, and its pads are smaller than its sizes.
struct PoolWindow {
  std::vector<int64_t> sizes;
  Window window;
  RUNNEL_FIELDS(sizes, window)
};

// What a Python subscript such as x[..., None, 3, 1:] says besides its numbers. Bit i is about entry i.
struct SliceMasks {
  uint32_t begin = 0;  // The entry has no begin; `end` likewise.
  uint32_t end = 0;
  uint32_t ellipsis = 0;
  uint32_t new_axis = 0;
  uint32_t shrink = 0;  // The entry is one index, and its axis goes.
  RUNNEL_FIELDS(begin, end, ellipsis, new_axis, shrink)
};

// How a product reads one of its operands.
struct MatrixLayout {
  Axes order;               // The axes are first permuted so, with none negative; or empty.
  bool transposed = false;  // Then the last two are swapped.
  RUNNEL_FIELDS(order, transposed)
};

struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  RUNNEL_FIELDS(low, high)

  bool operator==(const Bounds&) const = default;
  bool clamps() const { return *this != Bounds(); }
  // Follows the clamp with a maximum or a minimum.
  void Narrow(float bound, bool from_below) {
    for (float* end : {&low, &high}) *end = from_below ? std::max(*end, bound) : std::min(*end, bound);
  }
};

namespace op {

// ---- Structure.

struct Const {
  Tensor value;
  RUNNEL_OP_FIELDS(Const, value)
};

struct Cluster {
  std::string device;
  std::string label;  // These three are those of the device's runnel::Cluster.
  double flops = 0;
  bool serial = false;
  std::vector<Op> composites;  // Those among the nodes that it replaced.
  RUNNEL_OP_FIELDS(Cluster, device, label, flops, serial, composites)
};

// Strings, parsing, images, random numbers, tables, datasets and custom ops. They run on the host.
struct Host {
  std::string_view name;  // It lives as long as the process.
  Attrs attrs;
  OpTraits traits;
  RUNNEL_OP_FIELDS(Host, name, attrs)
};

// ---- Elementwise.

// A float that an integer cannot hold gives what x86-64 does. A complex number loses its imaginary part.
struct Cast {
  DType dtype;
  RUNNEL_OP_FIELDS(Cast, dtype)
};

// ---- Reductions.

struct Reduce {
  ReduceKind kind;  // Not kLogSumExp.
  Axes axes;        // None reduce nothing.
  bool keep_dims = false;
  RUNNEL_OP_FIELDS(Reduce, kind, axes, keep_dims)
};

// The first position of the largest or smallest element, as int64. A NaN never wins.
struct ArgReduce {
  ReduceKind kind;  // kMax or kMin.
  int64_t axis = 0;
  RUNNEL_OP_FIELDS(ArgReduce, kind, axis)
};

// A running total along an axis.
struct Cumulative {
  ReduceKind kind;  // kSum, kProd or kLogSumExp.
  int64_t axis = 0;
  bool exclusive = false;  // Each total leaves its own element out.
  bool reverse = false;
  RUNNEL_OP_FIELDS(Cumulative, kind, axis, exclusive, reverse)
};

// Inputs: rows, each row's segment, the number of segments and, optionally, the indices of the rows to take.
struct Segment {
  ReduceKind kind;
  // The segments must ascend, and an empty one is 0. Otherwise a negative one drops its row.
  bool sorted = false;
  RUNNEL_OP_FIELDS(Segment, kind, sorted)
};

// Inputs: x and k. The int64 positions of the k largest elements along the last axis, the largest first.
struct TopIndices {
  bool smallest = false;
  RUNNEL_OP_FIELDS(TopIndices, smallest)
};

// ---- Products and windows. A product's operands may be narrower than its accumulator, such as bfloat16
// beside float32 or int8 beside int32. Its result has the accumulator's dtype.

// Multiplies the last two axes, and broadcasts the others. Both ranks are 2 or more.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
  DType accumulator = DType::kFloat32;
  RUNNEL_OP_FIELDS(MatMul, transpose_a, transpose_b, accumulator)
};

// Inputs: x and a filter of [spatial..., channels / groups, outputs], whose shape gives the number of groups.
struct Conv {
  Window window;
  DType accumulator = DType::kFloat32;
  RUNNEL_OP_FIELDS(Conv, window, accumulator)
};

// Inputs: x's shape, the filter and the cotangent of Conv's result. It is also the transposed convolution.
struct ConvInputGrad {
  Window window;
  DType accumulator = DType::kFloat32;
  RUNNEL_OP_FIELDS(ConvInputGrad, window, accumulator)
};

// Inputs: x, the filter's shape and the cotangent.
struct ConvFilterGrad {
  Window window;
  DType accumulator = DType::kFloat32;
  RUNNEL_OP_FIELDS(ConvFilterGrad, window, accumulator)
};

// An average leaves the padding out, and a maximum passes over NaN.
struct Pool {
  PoolKind kind;
  PoolWindow pool;
  RUNNEL_OP_FIELDS(Pool, kind, pool)
};

// Inputs: x's shape and the cotangent.
struct AvgPoolGrad {
  PoolWindow pool;
  RUNNEL_OP_FIELDS(AvgPoolGrad, pool)
};

// Inputs: x and the cotangent.
struct MaxPoolGrad {
  PoolWindow pool;
  RUNNEL_OP_FIELDS(MaxPoolGrad, pool)
};

// The flat int64 position in x of each window's maximum.
struct MaxPoolArgmax {
  PoolWindow pool;
  RUNNEL_OP_FIELDS(MaxPoolArgmax, pool)
};

// Inputs: a and b, whose leading axes broadcast. Gives x with a x = b.
struct Solve {
  SolveKind kind;
  RUNNEL_OP_FIELDS(Solve, kind)
};

// Transforms the first `length` elements along an axis; for kRealInverse, the bins of as many.
struct Fourier {
  FourierKind kind;
  int64_t axis = -1;
  int64_t length = -1;  // The whole axis, for the two complex kinds.
  RUNNEL_OP_FIELDS(Fourier, kind, axis, length)
};

// ---- Shapes and data movement.

struct Shape {
  DType dtype = DType::kInt64;
  RUNNEL_OP_FIELDS(Shape, dtype)
};

// x itself; an error unless its shape is compatible with `shape`, which its type then has.
struct EnsureShape {
  runnel::Shape shape;
  RUNNEL_OP_FIELDS(EnsureShape, shape)
};

// The first input itself; an error unless it has the second's shape.
struct EnsureAlike {
  int64_t ignored_axes = 0;  // At the end of both shapes.
  bool or_scalar = false;
  RUNNEL_OP_FIELDS(EnsureAlike, ignored_axes, or_scalar)
};

struct ExpandDims {
  int64_t axis = 0;
  RUNNEL_OP_FIELDS(ExpandDims, axis)
};

struct Squeeze {
  Axes axes;  // None means every axis of size 1.
  RUNNEL_OP_FIELDS(Squeeze, axes)
};

// The same bytes as another dtype. A last axis appears or goes if the widths differ.
struct Bitcast {
  DType dtype;
  RUNNEL_OP_FIELDS(Bitcast, dtype)
};

struct Transpose {
  Axes perm;  // Axis i of the result is axis perm[i] of x.
  RUNNEL_OP_FIELDS(Transpose, perm)
};

struct Reverse {
  Axes axes;
  RUNNEL_OP_FIELDS(Reverse, axes)
};

struct Concat {
  int64_t axis = 0;
  RUNNEL_OP_FIELDS(Concat, axis)
};

// Equal parts; or, with a second input, parts of those sizes, one of which may be -1.
struct Split {
  int64_t axis = 0;
  int64_t count = 1;
  RUNNEL_OP_FIELDS(Split, axis, count)
};

// Inputs: x, begin, end and strides. Ranges are clamped, as in Python.
struct StridedSlice {
  SliceMasks masks;
  RUNNEL_OP_FIELDS(StridedSlice, masks)
};

// The same inputs and a value. Gives x with that value in the slice.
struct StridedUpdate {
  SliceMasks masks;
  bool broadcast = false;  // Whether the value may broadcast to the slice.
  RUNNEL_OP_FIELDS(StridedUpdate, masks, broadcast)
};

// Inputs: x, and indices along `axis`. Their first `batch_dims` axes go together.
struct Gather {
  int64_t axis = 0;
  int64_t batch_dims = 0;
  RUNNEL_OP_FIELDS(Gather, axis, batch_dims)
};

// Inputs: x, indices and updates. Combines the updates, in order, into the slices that GatherNd would read.
struct ScatterNd {
  ScatterKind kind;
  RUNNEL_OP_FIELDS(ScatterNd, kind)
};

// ---- Lists. `dtype` is that of the items.

struct ListEmpty {
  DType dtype;
  RUNNEL_OP_FIELDS(ListEmpty, dtype)
};

struct ListReserve {
  DType dtype;
  RUNNEL_OP_FIELDS(ListReserve, dtype)
};

struct ListGetItem {
  DType dtype;
  RUNNEL_OP_FIELDS(ListGetItem, dtype)
};

struct ListSetItem {
  bool grows = false;  // Otherwise an index past the end is an error.
  RUNNEL_OP_FIELDS(ListSetItem, grows)
};

struct ListPopBack {
  DType dtype;
  RUNNEL_OP_FIELDS(ListPopBack, dtype)
};

struct ListStack {
  DType dtype;
  int64_t length = -1;  // Unless it is negative, another length is an error.
  RUNNEL_OP_FIELDS(ListStack, dtype, length)
};

// ---- Composites, of float32. Where a field names an input, it is a position among the node's inputs.

// offset + scale * function(constant + linear * x + cubic * x^3), times x when gated.
struct Activation {
  enum class Kind : uint8_t { kSigmoid, kTanh, kErf, kErfc, kLeakyRelu, kSwish, kHardSwish, kGelu };
  enum class Function : uint8_t { kClamp, kLeak, kSigmoid, kTanh, kErf, kErfc };

  Kind kind;  // Its usual name. The other fields say exactly what it computes.
  Function function = Function::kClamp;
  Bounds bounds = {};  // Of kClamp.
  float leak = 0;      // The slope of kLeak below zero; above, it is 1.
  // Adding -0 changes no number, not even the sign of a zero.
  float constant = -0.0F, linear = 1, cubic = 0;
  float offset = -0.0F, scale = 1;
  bool gated = false;
  RUNNEL_OP_FIELDS(Activation, kind, function, bounds, leak, constant, linear, cubic, offset, scale, gated)
};

// Layer or RMS normalisation of each row of the first input: scale * (x - mean) / sqrt(variance + epsilon) +
// offset. A row is as long as `scale`, and its elements are adjacent. Any further input must have one element
// for each index of x's axis 1; if not, only the body says what happens.
struct Normalization {
  bool centered = true;  // Otherwise the mean counts as zero.
  float epsilon = 0;
  Tensor scale;
  Tensor offset;
  RUNNEL_OP_FIELDS(Normalization, centered, epsilon, scale, offset)
};

// softmax(queries * keys) * values, from the first three inputs, with any scaling and masking of the scores.
struct Attention {
  // An elementwise op that the scores pass through.
  struct Step {
    enum class Kind : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kReplaceIf, kReplaceUnless };
    Kind kind;
    int operand;         // Inputs, which broadcast to the scores.
    int condition = -1;  // Only for a replacement.
    RUNNEL_FIELDS(kind, operand, condition)
  };

  MatrixLayout queries;  // As [..., queries, depth].
  MatrixLayout keys;     // As [..., depth, keys].
  MatrixLayout values;   // As [..., keys, width].
  std::vector<Step> before_softmax;
  std::vector<Step> after_softmax;
  Axes result_order;  // A permutation of the result that keeps its last axis; or empty.
  RUNNEL_OP_FIELDS(Attention, queries, keys, values, before_softmax, after_softmax, result_order)
};

// A counted loop over sequences of [steps, batch, width], as a recurrent layer is.
struct Recurrence {
  // A counter starts at an input's value and goes up by one. The loop ends when any reaches its limit.
  struct Counter {
    int start;
    int limit = -1;
    int64_t fixed_limit = 0;  // Where `limit` names no input.
    RUNNEL_FIELDS(start, limit, fixed_limit)
  };
  struct Argument {
    enum class Kind : uint8_t {
      kState,      // It starts as the input. The cell's first results are the states' next values.
      kItem,       // This step's item of the input.
      kInvariant,  // The input itself.
    };
    Kind kind;
    int input;
    RUNNEL_FIELDS(kind, input)
  };
  struct Output {
    enum class Kind : uint8_t {
      kCounter,    // The end of the counter that starts at `input`.
      kState,      // The last value of a state.
      kEveryStep,  // A result of each step, stacked. `input` is the length of that list.
      kLastStep,   // The same for a list of one item, which each step replaces.
    };
    Kind kind;
    int result = -1;  // Of the cell.
    int input = -1;
    RUNNEL_FIELDS(kind, result, input)
  };

  std::shared_ptr<const Graph> cell;  // One step, without its counters and lists.
  std::vector<Argument> arguments;    // Of the cell.
  std::vector<Counter> counters;
  // Of the counters that index lists. Unless all are 0, only the body is right.
  std::vector<int> index_starts;
  std::vector<Output> outputs;
  int64_t batch = runnel::Shape::kUnknown;  // Likewise unless the batch has this size.
  RUNNEL_OP_FIELDS(Recurrence, cell, arguments, counters, index_starts, outputs, batch)
};

// ---- Checks and variables.

// Fails with INVALID_ARGUMENT unless every element of its input is true.
struct Check {
  std::string message;
  RUNNEL_OP_FIELDS(Check, message)
};

// The same for a scalar, with its other inputs as the message.
struct Assert {
  int64_t shown_elements = 3;
  RUNNEL_OP_FIELDS(Assert, shown_elements)
};

// Has its input computed, although nothing reads it.
struct Keep {
  bool only_errors = false;  // It may go once its input is known not to fail.
  RUNNEL_OP_FIELDS(Keep, only_errors)
};

struct Fail {
  absl::Status error;
  RUNNEL_OP_FIELDS(Fail, error)
};

struct ReadVariable {
  DType dtype;
  runnel::Shape shape = runnel::Shape::UnknownRank();
  RUNNEL_OP_FIELDS(ReadVariable, dtype, shape)
};

// Inputs: a handle and the value.
struct AssignVariable {
  bool keeps_shape = false;  // Another shape than the present value's is an error.
  RUNNEL_OP_FIELDS(AssignVariable, keeps_shape)
};

// A StridedUpdate of a variable, in place.
struct StridedAssign {
  SliceMasks masks;
  RUNNEL_OP_FIELDS(StridedAssign, masks)
};

// ---- Replicas. `groups` is an int64 matrix that names each replica once, with a row for each group.

// Output i is replica i's value.
struct ReplicatedOutput {
  int64_t replicas = 1;
  std::vector<int64_t> cores = {};  // For each replica, its chip's x, y and z and its core; or empty.
  RUNNEL_OP_FIELDS(ReplicatedOutput, replicas, cores)
};

struct ReplicaSum {
  Tensor groups;
  RUNNEL_OP_FIELDS(ReplicaSum, groups)
};

// All-to-all: each replica sends one part to each member of its group, and joins the parts that it gets.
struct ReplicaExchange {
  Tensor groups;
  int64_t split_axis = 0;
  int64_t concat_axis = 0;
  RUNNEL_OP_FIELDS(ReplicaExchange, groups, split_axis, concat_axis)
};

struct ReplicaPermute {
  Tensor pairs;  // Of int64 (source, target). A replica that is no target gets zeros.
  RUNNEL_OP_FIELDS(ReplicaPermute, pairs)
};

// Acquires the accelerators. Gives their serialized topology, or else an int32 vector of their ids.
struct ConfigureSystem {
  bool gives_topology = false;
  RUNNEL_OP_FIELDS(ConfigureSystem, gives_topology)
};

// Releases them. Gives whether that worked, or else has no output and fails if it did not.
struct ShutdownSystem {
  bool gives_outcome = false;
  RUNNEL_OP_FIELDS(ShutdownSystem, gives_outcome)
};

}  // namespace op

RUNNEL_API std::string NameOf(op::Activation::Kind kind);

#undef RUNNEL_OP_FIELDS
#undef RUNNEL_FIELDS

}  // namespace runnel
