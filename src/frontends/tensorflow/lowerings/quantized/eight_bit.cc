// The layers of TensorFlow 1's quantized graphs. Each tensor of codes travels with its interval.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/quantized/ranges.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

struct Quantized {
  static Quantized OfInputs(const SourceNode& node, int codes, int range) {
    return {node.input(codes), Interval::OfInputs(node, range)};
  }
  Values parts() const { return {codes, range.min, range.max}; }
  // The codes less that of zero, which are proportional to the numbers that they stand for.
  Value Centered(DType dtype) const {
    return Cast(codes, dtype) - Cast(range.NearestCode(ScalarLike(range.min, 0), codes.dtype()), dtype);
  }
  Value Step() const { return (range.max - range.min) / Codes(codes.dtype()).steps(); }

  Value codes;
  Interval range;
};

// The two 8-bit operands of an op with a 32-bit result.
struct CodePair {
  explicit CodePair(const SourceNode& node)
      : a(Quantized::OfInputs(node, 0, 2)), b(Quantized::OfInputs(node, 1, 4)) {
    Require(ElementSize(a.codes.dtype()) == 1 && ElementSize(b.codes.dtype()) == 1 &&
                node.output_dtypes()[0] == DType::kInt32,
            "expected 8-bit operands and a 32-bit result, but got ", a.codes.dtype(), ", ", b.codes.dtype(),
            " and ", node.output_dtypes()[0]);
  }
  Values Product(Value codes) const {
    const Codes limits(DType::kInt32);
    const Value step = a.Step() * b.Step();
    return {codes, step * limits.lowest, step * limits.highest};
  }
  // An interval about zero, `headroom` times as wide as the operands need.
  Interval SumInterval(double headroom) const {
    const Value largest = Maximum(Maximum(a.range.max, b.range.max), -Minimum(a.range.min, b.range.min));
    return {-(largest * headroom), largest * headroom};
  }

  Quantized a;
  Quantized b;
};

// Runs sums of `terms` products on the float kernels, which are exact while a sum stays below 2^24.
Values SumOfProducts(const CodePair& in, int64_t terms, FunctionRef<Value(Value, Value)> contract) {
  constexpr int64_t kExactInFloat = 1 << 24;
  constexpr int64_t kLargest = 255;
  constexpr int64_t kDigit = 16;
  const auto sums = [&](Value a, Value b) { return Cast(contract(a, b), DType::kInt32); };
  if (!Known(terms) || terms > kExactInFloat / (kLargest * kDigit)) {
    return in.Product(sums(in.a.Centered(DType::kFloat64), in.b.Centered(DType::kFloat64)));
  }
  const Value a = in.a.Centered(DType::kFloat32);
  const Value b = in.b.Centered(DType::kFloat32);
  if (terms <= kExactInFloat / (kLargest * kLargest)) return in.Product(sums(a, b));
  const Value high = Round(b / kDigit);
  return in.Product(sums(a, high) * kDigit + sums(a, b - high * kDigit));
}

Values LowerQuantizedConv(SourceNode& node) {
  const CodePair in(node);
  const Shape& filter = in.b.codes.shape();
  const Attrs window = {{"strides", node.Ints("strides")},
                        {"padding", node.String("padding")},
                        {"dilations", node.Ints("dilations")}};
  return SumOfProducts(in, filter.rank() == 4 ? SizeOfAxes(filter, 0, 3) : Shape::kUnknown,
                       [&](Value x, Value weights) {
                         return node.builder().Lower("Conv2D", {x, weights}, window)[0];
                       });
}

Values LowerQuantizedMatMul(SourceNode& node) {
  const CodePair in(node);
  const bool transpose_b = node.Bool("transpose_b");
  return SumOfProducts(in, DimOrUnknown(in.b.codes.shape(), transpose_b ? 1 : 0), [&](Value a, Value b) {
    return MatMul(OfRank(a, 2), OfRank(b, 2), node.Bool("transpose_a"), transpose_b);
  });
}

Values LowerQuantizedBiasAdd(SourceNode& node) {
  const CodePair in(node);
  const Interval range = in.SumInterval(1 << 17);
  const auto widen = [&](const Quantized& x) { return range.Encode(x.range.Decode(x.codes), DType::kInt32); };
  const Value bias = Reshape(OfRank(widen(in.b), 1), Flatten(DimOf(in.a.codes, -1)));
  const Value zero = range.EncodePrecisely(ScalarLike(range.min, 0), DType::kInt32);
  return Quantized{widen(in.a) + (bias + zero), range}.parts();
}

Values LowerQuantizedAdd(SourceNode& node) {
  const CodePair in(node);
  const Interval range = in.SumInterval(1 << 14);
  const auto widen = [&](const Quantized& x) {
    const auto convert = [&](Value codes) {
      return range.NearestCode(x.range.DecodePrecisely(codes), DType::kInt32);
    };
    // A tensor moves along the line through the codes 0 and 1, and a single number is converted by itself.
    if (x.codes.shape().num_elements() == 1) return convert(x.codes);
    const Value start = convert(ScalarLike(x.codes, 0));
    return start + Int64(x.codes) * (convert(ScalarLike(x.codes, 1)) - start);
  };
  return Quantized{Cast(widen(in.a) + widen(in.b), DType::kInt32), range}.parts();
}

Values Rectify(const SourceNode& node, int range_input, Value ceiling) {
  Quantized x = Quantized::OfInputs(node, 0, range_input);
  const DType dtype = x.codes.dtype();
  Require(node.Type("out_type") == dtype, "out_type must be the input's dtype, ", dtype);
  x.codes = Maximum(x.codes, x.range.EncodePrecisely(ScalarLike(x.range.min, 0), dtype));
  if (ceiling) x.codes = Minimum(x.codes, x.range.EncodePrecisely(ceiling, dtype));
  return x.parts();
}

Values LowerQuantizedPool(SourceNode& node, bool average) {
  Quantized x = Quantized::OfInputs(node, 0, 1);
  const Attrs window = {
      {"ksize", node.Ints("ksize")}, {"strides", node.Ints("strides")}, {"padding", node.String("padding")}};
  const Value wide = Cast(x.codes, average ? DType::kFloat64 : DType::kFloat32);
  Value pooled = node.builder().Lower(average ? "AvgPool" : "MaxPool", {wide}, window)[0];
  // Averages are truncated, and a whole one must not fall below itself by a rounding error.
  if (average) pooled = pooled * (1 + 1e-12);
  x.codes = Cast(pooled, x.codes.dtype());
  return x.parts();
}

Values LowerQuantizedConcat(SourceNode& node) {
  Values parts = node.list("values");
  Require(!parts.empty(), "there is nothing to concatenate");
  const DType dtype = parts[0].dtype();
  const Values mins = node.list("input_mins");
  const Values maxes = node.list("input_maxes");
  Interval range = {Minimum(AsScalar(mins[0]), 0), AsScalar(maxes[0])};
  for (size_t i = 1; i < parts.size(); ++i) {
    range = {Minimum(range.min, AsScalar(mins[i])), Maximum(range.max, AsScalar(maxes[i]))};
  }
  if (kSigned.contains(dtype)) {
    const Value largest = Maximum(Abs(range.min), Abs(range.max));
    range = {-largest, largest};
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    const Interval own = {AsScalar(mins[i]), AsScalar(maxes[i])};
    const Value same = And(Equal(own.min, range.min), Equal(own.max, range.max));
    parts[i] = Select(same, parts[i], range.Encode(own.Decode(parts[i]), dtype));
  }
  return Quantized{Concat(parts, node.ConstantInt(0)), range}.parts();
}

// The two neighbours of each resized position on one axis, and the second one's weight in fixed point.
struct Samples {
  Samples(const SourceNode& node, int axis, double one) {
    const Value size = DimOf(node.input(0), axis);
    const Value count = Int64(Gather(EnsureShape(node.input(1), {2}), IntScalar(node.builder(), axis - 1)));
    Check(Greater(Minimum(size, count), ScalarLike(size, 0)), "an image's sizes must be positive");
    Value scale = AsFloat(size) / AsFloat(count);
    if (node.Bool("align_corners")) scale = AsFloat(size - 1) / AsFloat(Maximum(count - 1, 1));
    const Value steps = AsFloat(Iota(count));
    const Value position = node.Bool("half_pixel_centers") ? (steps + 0.5) * scale - 0.5 : steps * scale;
    second = Minimum(Int64(Ceil(position)), size - 1);
    first = Minimum(Maximum(Int64(Floor(position)), 0), second);
    weight = Int64((position - Floor(position)) * one);
    for (int i = axis; i < 3; ++i) weight = ExpandDims(weight, -1);
  }

  Value first;
  Value second;
  Value weight;
};

Values LowerQuantizedResize(SourceNode& node) {
  Quantized x = Quantized::OfInputs(node, 0, 2);
  if (x.codes.dtype() == DType::kFloat32) {
    const Attrs grid = {{"align_corners", node.Bool("align_corners")},
                        {"half_pixel_centers", node.Bool("half_pixel_centers")}};
    x.codes = node.builder().Lower("ResizeBilinear", {x.codes, node.input(1)}, grid)[0];
    return x.parts();
  }
  const double one = x.codes.dtype() == DType::kInt32 ? 1 << 30 : 1 << 7;
  const Samples rows(node, 1, one);
  const Samples columns(node, 2, one);
  // TensorFlow reads the codes through float32, which rounds those of 32 bits.
  const Value codes = AsFloat(OfRank(x.codes, 4));
  const Value left = Int64(Gather(codes, columns.first, 2));
  const Value across = left * one + (Int64(Gather(codes, columns.second, 2)) - left) * columns.weight;
  const Value top = Gather(across, rows.first, 1);
  const Value mixed = top + (Gather(across, rows.second, 1) - top) / one * rows.weight;
  x.codes = Cast((mixed + one / 2) / one, x.codes.dtype());
  return x.parts();
}

Values LowerQuantizedBatchNorm(SourceNode& node) {
  Require(node.Type("out_type") == DType::kInt32, "out_type must be int32, not ", node.Type("out_type"));
  const auto decode = [&](int input) {
    return Interval::OfInputs(node, input + 1).DecodePrecisely(node.input(input));
  };
  const auto channels = [&](int input) { return Reshape(decode(input), Flatten(DimOf(node.input(0), 3))); };
  const Value one = ScalarLike(node.input(1), 1);
  const Interval range = {-one * (1 << 20), one * (1 << 20)};
  const auto encode = [&](Value x) { return range.EncodePrecisely(x, DType::kInt32); };
  Value scale = 1 / Sqrt(channels(6) + node.Float("variance_epsilon"));
  if (node.Bool("scale_after_normalization")) scale = scale * channels(12);
  const Value offset = -channels(3) * scale + channels(9);
  return Quantized{encode(OfRank(decode(0), 4)) * encode(scale) / encode(one) + encode(offset), range}
      .parts();
}

Values LowerQuantizedInstanceNorm(SourceNode& node) {
  const Quantized x = Quantized::OfInputs(node, 0, 1);
  Check(Less(x.range.min, x.range.max), "x_min must be below x_max");
  const Value codes = AsFloat(OfRank(x.codes, 4));
  const Value centered = codes - Reduce(ReduceKind::kMean, codes, {1, 2}, true);
  const Value variance = Reduce(ReduceKind::kMean, centered * centered, {1, 2}, true);
  const Value y =
      x.Step() * centered * Rsqrt(x.Step() * x.Step() * variance + node.Float("variance_epsilon"));
  Interval range =
      node.Bool("output_range_given")
          ? Interval{ScalarLike(y, node.Float("given_y_min")), ScalarLike(y, node.Float("given_y_max"))}
          : Interval{ReduceAll(ReduceKind::kMin, y), ReduceAll(ReduceKind::kMax, y)};
  range.max = Maximum(range.max, range.min + node.Float("min_separation"));
  return Quantized{range.Encode(y, x.codes.dtype()), range}.parts();
}

}  // namespace

void AddEightBitLowerings(Lowerings& ops) {
  ops.Lower("QuantizedConv2D", LowerQuantizedConv);
  ops.Lower("QuantizedMatMul", LowerQuantizedMatMul);
  ops.Lower("QuantizedMul", [](SourceNode& node) {
    const CodePair in(node);
    return in.Product(in.a.Centered(DType::kInt32) * in.b.Centered(DType::kInt32));
  });
  ops.Lower("QuantizedBiasAdd", LowerQuantizedBiasAdd);
  ops.Lower("QuantizedAdd", LowerQuantizedAdd);
  ops.Lower("QuantizedRelu", [](SourceNode& node) { return Rectify(node, 1, {}); });
  ops.Lower("QuantizedRelu6",
            [](SourceNode& node) { return Rectify(node, 1, ScalarLike(node.input(1), 6)); });
  ops.Lower("QuantizedReluX", [](SourceNode& node) { return Rectify(node, 2, AsScalar(node.input(1))); });
  ops.Lower("QuantizedMaxPool", [](SourceNode& node) { return LowerQuantizedPool(node, false); });
  ops.Lower("QuantizedAvgPool", [](SourceNode& node) { return LowerQuantizedPool(node, true); });
  ops.Lower("QuantizedConcat", LowerQuantizedConcat, {.needs = {.constants = {0}}});
  ops.Lower("QuantizedReshape", [](SourceNode& node) {
    return Quantized{Reshape(node.input(0), node.input(1)), Interval::OfInputs(node, 2)}.parts();
  });
  ops.Lower("QuantizedResizeBilinear", LowerQuantizedResize);
  ops.Lower("QuantizedBatchNormWithGlobalNormalization", LowerQuantizedBatchNorm);
  ops.Lower("QuantizedInstanceNorm", LowerQuantizedInstanceNorm);
}

}  // namespace runnel
