// The short lowerings onto the ops of ops/math/.
#include "formats/float8.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/host/attr_proto.h"
#include "ops/math/cast.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

Value LowerHistogramFixedWidth(SourceNode& node) {
  const Value bins = EnsureRank(node.input(2), 0);
  const Values range = Split(EnsureShape(node.input(1), {2}), 0, 2);
  const Value values = Reshape(node.input(0), std::vector<int64_t>{-1});
  const auto wide = [](Value x) { return Cast(x, DType::kFloat64); };
  Check(Less(range[0], range[1]), "value_range[0] must be less than value_range[1]");
  Check(Greater(bins, ScalarLike(bins, 0)), "nbins must be positive");
  Check(Not(IsNan(wide(values))), "the values must not hold NaN");
  const Value step = (wide(range[1]) - wide(range[0])) / wide(bins);
  const Value places = Minimum((wide(Maximum(values, range[0])) - wide(range[0])) / step, wide(bins) - 1);
  const Value no_weights = IntsConst(node.builder(), {}, node.Type("dtype"));
  return node.builder().Lower("Bincount", {Cast(places, DType::kInt32), bins, no_weights})[0];
}

// Clears the low bits of the mantissa, so that a cast to `dtype` rounds toward zero.
Value TruncateFor(Value x, DType dtype) {
  if (kComplex.contains(x.dtype())) return Complex(TruncateFor(Real(x), dtype), TruncateFor(Imag(x), dtype));
  Builder& builder = x.builder();
  const DType word = x.dtype() == DType::kFloat32 ? DType::kInt32 : DType::kInt64;
  const int dropped = SignificantBits(x.dtype()) - SignificantBits(dtype);
  const Value bits = And(builder.Lower("Bitcast", {x}, {{"type", word}})[0],
                         IntScalar(builder, -(int64_t{1} << dropped), word));
  const Value truncated = Select(IsNan(x), x, builder.Lower("Bitcast", {bits}, {{"type", x.dtype()}})[0]);
  return builder.WithGradient({x}, {truncated},
                              [](Backward& backward) { backward.Add(0, backward.cotangent()); })[0];
}

// To the nearest, ties to even. The result is a float16.
Value RoundToFloat8(Value given, const Float8& format) {
  const bool is_wide = given.dtype() == DType::kFloat64;
  const Value x = is_wide ? given : Cast(given, DType::kFloat32);
  const Value bits = Apply(op::Bitcast{is_wide ? DType::kInt64 : DType::kInt32}, {x});
  const Value power =
      Apply(op::Bitcast{x.dtype()}, {And(bits, ScalarLike(bits, is_wide ? 0x7FFp52 : 0xFFp23))});
  const Value step = Minimum(Maximum(power, std::ldexp(1, format.least_exponent)), 0x1p16) *
                     std::ldexp(1, -format.mantissa_bits);
  const Value rounded = Round(x / step) * step;
  const Value result = Select(LessEqual(Abs(rounded), ScalarLike(x, format.largest)), rounded,
                              x * (format.has_infinity ? INFINITY : NAN));
  return x.builder().WithGradient({given}, {Cast(result, DType::kFloat16)}, [](Backward& backward) {
    backward.Add(0, Cast(backward.cotangent(), backward.input(0).dtype()));
  })[0];
}

Value LowerCast(SourceNode& node) {
  const Value x = node.input(0);
  if (node.Has(kFloat8Result)) {
    const Float8* format = FindFloat8(node.Int(kFloat8Result));
    Require(format != nullptr && !node.Bool("Truncate"), "a cast to float8 cannot truncate");
    return RoundToFloat8(x, *format);
  }
  const DType dtype = node.Type("DstT");
  const bool truncates = node.Bool("Truncate") && (kFloating | kComplex).contains(x.dtype()) &&
                         kDifferentiable.contains(dtype) &&
                         SignificantBits(dtype) < SignificantBits(x.dtype()) &&
                         (dtype != DType::kBFloat16 || x.dtype() == DType::kFloat32);
  return Cast(truncates ? TruncateFor(x, dtype) : x, dtype);
}

// The first boundary that is not below the value, or else the last.
Values LowerTreeBuckets(SourceNode& node) {
  const Values features = node.list("float_values"), boundaries = node.list("bucket_boundaries");
  Values buckets;
  for (size_t i = 0; i < features.size(); ++i) {
    const Value above = node.builder().Lower(
        "LowerBound", {Reshape(boundaries[i], {1, -1}), Reshape(features[i], {1, -1})})[0];
    buckets.push_back(
        Minimum(Squeeze(above, {0}), Cast(Maximum(DimOf(boundaries[i], 0) - 1, 0), DType::kInt32)));
  }
  return buckets;
}

void LowerCumulative(Lowerings& ops, std::string_view name, ReduceKind kind) {
  ops.Lower(name,
            [kind](SourceNode& node) {
              return Cumulative(kind, node.input(0), node.ConstantInt(1), node.Bool("exclusive"),
                                node.Bool("reverse"));
            },
            {.needs = {.constants = {1}}});
}

void LowerArgReduce(Lowerings& ops, std::string_view name, ReduceKind kind) {
  ops.Lower(name,
            [kind](SourceNode& node) {
              const Value positions = Apply(op::ArgReduce{kind, node.ConstantInt(1)}, {node.input(0)});
              return Cast(positions, node.Type("output_type"));
            },
            {.needs = {.constants = {1}}});
}

Value LowerMatMul(SourceNode& node) {
  return MatMul(EnsureRank(node.input(0), 2), EnsureRank(node.input(1), 2), node.Bool("transpose_a"),
                node.Bool("transpose_b"));
}

Value BatchProduct(const SourceNode& node, Value a, Value b) {
  const bool adjoint_a = node.Bool("adj_x");
  const bool adjoint_b = node.Bool("adj_y");
  return MatMul(adjoint_a ? Conj(a) : a, adjoint_b ? Conj(b) : b, adjoint_a, adjoint_b);
}

}  // namespace

void AddOtherMathLowerings(Lowerings& ops) {
  ops.Lower("HistogramFixedWidth", LowerHistogramFixedWidth);

  ops.Lower("Cast", LowerCast);
  ops.Lower("BoostedTreesBucketize", LowerTreeBuckets);
  ops.Lower("IsotonicRegression", [](SourceNode& node) {
    const DType dtype = node.Type("output_dtype");
    Values results = node.builder().AddHost(
        "DescendingFit", {Cast(node.input(0), kHalves.contains(dtype) ? DType::kFloat32 : dtype)});
    results[0] = Cast(results[0], dtype);
    return results;
  });

  LowerCumulative(ops, "Cumsum", ReduceKind::kSum);
  LowerCumulative(ops, "Cumprod", ReduceKind::kProd);
  LowerCumulative(ops, "CumulativeLogsumexp", ReduceKind::kLogSumExp);
  LowerArgReduce(ops, "ArgMax", ReduceKind::kMax);
  LowerArgReduce(ops, "ArgMin", ReduceKind::kMin);

  ops.Lower("MatMul", LowerMatMul);
  ops.Lower("SparseMatMul", LowerMatMul, {.widens = true});
  ops.Lower("BatchMatMul", [](SourceNode& node) {
    return BatchProduct(node, node.input(0), EnsureAlike(node.input(1), node.input(0), {.ignored_axes = 2}));
  });
  ops.Lower("BatchMatMulV2",
            [](SourceNode& node) { return BatchProduct(node, node.input(0), node.input(1)); });
  ops.Lower("BatchMatMulV3", [](SourceNode& node) {
    const DType dtype = node.Type("Tout");
    if (kIntegers.contains(node.input(0).dtype()) && node.input(0).dtype() == node.input(1).dtype() &&
        kIntegers.contains(dtype))
      return Apply(op::MatMul{node.Bool("adj_x"), node.Bool("adj_y"), dtype}, node.inputs());
    constexpr DTypeSet kBytes = DType::kInt8 | DType::kUInt8;
    if (kBytes.contains(node.input(0).dtype()) && kBytes.contains(node.input(1).dtype()) &&
        dtype == DType::kInt32) {
      return Apply(op::MatMul{node.Bool("adj_x"), node.Bool("adj_y"), dtype},
                   {Cast(node.input(0), DType::kInt16), Cast(node.input(1), DType::kInt16)});
    }
    return BatchProduct(node, Cast(node.input(0), dtype), Cast(node.input(1), dtype));
  });

  ops.Lower("Range", [](Value start, Value limit, Value delta) { return Range(start, limit, delta); });

  LowerTo(ops, "NextAfter", OpId::kNextAfter);
  for (const OpId id : {OpId::kLgamma, OpId::kErfinv}) LowerTo(ops, NameOf(id), id);
}

}  // namespace runnel
