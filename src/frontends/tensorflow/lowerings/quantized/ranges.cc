#include "frontends/tensorflow/lowerings/quantized/ranges.h"

#include <cmath>
#include <limits>

#include "core/dtypes.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Value AsDouble(Value x) { return Cast(x, DType::kFloat64); }

double LargestFinite(DType dtype) {
  constexpr double kLargestFloat16 = 65504;
  constexpr double kLargestBFloat16 = 0x1.fep127;
  if (dtype == DType::kFloat16) return kLargestFloat16;
  if (dtype == DType::kBFloat16) return kLargestBFloat16;
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

// The interval's width, stretched to hold one step for each code.
Value StretchedWidth(const Interval& interval, const Codes& codes) {
  return AsDouble(interval.max - interval.min) * ((codes.steps() + 1) / codes.steps());
}

}  // namespace

Value RoundHalfAway(Value x) {
  const Value even = Round(x);
  const Value rest = x - even;
  return Select(Equal(rest, Sign(x) * 0.5), x + rest, even);
}

Codes::Codes(DType dtype) {
  Require(kIntegers.contains(dtype) && ElementSize(dtype) <= 4, dtype, " is not a quantized dtype");
  const double count = std::ldexp(1, static_cast<int>(8 * ElementSize(dtype)));
  lowest = kSigned.contains(dtype) ? -count / 2 : 0;
  highest = lowest + count - 1;
}

Interval Interval::OfInputs(const SourceNode& node, int first) {
  return {AsScalar(node.input(first)), AsScalar(node.input(first + 1))};
}

Interval Interval::AlongAxis(Value x, int64_t axis, Value min, Value max) {
  if (axis == -1) return {AsScalar(min), AsScalar(max)};
  Require(axis >= 0 && axis < x.rank(), "axis ", axis, " is not in [-1, ", x.rank(), ")");
  Values sizes(x.rank() - axis, IntScalar(x.builder(), 1));
  sizes[0] = DimOf(x, axis);
  return {Reshape(OfRank(min, 1), Stack(sizes)), Reshape(OfRank(max, 1), Stack(sizes))};
}

Value Interval::Decode(Value codes) const {
  const Codes limits(codes.dtype());
  const Value step = AsFloat(AsDouble(max - min) / limits.steps());
  const Value start = Select(Equal(min, max), min, RoundHalfAway(min / step) * step);
  return (start - limits.lowest * step) + AsFloat(codes) * step;
}

Value Interval::Encode(Value x, DType dtype) const {
  constexpr double kLargestFloatInInt32 = 2147483520;
  const Codes limits(dtype);
  const Value scale =
      Select(Equal(min, max), ScalarLike(x, 0), AsFloat(limits.steps() / AsDouble(max - min)));
  const Value codes = RoundHalfAway(x * scale) - (RoundHalfAway(min * scale) - limits.lowest);
  return Cast(Minimum(Maximum(codes, limits.lowest), std::min(limits.highest, kLargestFloatInInt32)), dtype);
}

Value Interval::DecodePrecisely(Value codes) const {
  const Codes limits(codes.dtype());
  const Value step = StretchedWidth(*this, limits) / (limits.steps() + 1);
  const Value start = RoundHalfAway(min / AsFloat(step)) * AsFloat(step);
  return Select(Equal(min, max), min, AsFloat(AsDouble(start) + (AsDouble(codes) - limits.lowest) * step));
}

Value Interval::NearestCode(Value x, DType dtype) const {
  const Codes limits(dtype);
  const Value scale = (limits.steps() + 1) / StretchedWidth(*this, limits);
  const Value steps = RoundHalfAway(AsDouble(x) * scale) - RoundHalfAway(AsDouble(min) * scale);
  return Int64(Select(Equal(min, max), ScalarLike(steps, 0), steps)) + limits.lowest;
}

Value Interval::EncodePrecisely(Value x, DType dtype) const {
  const Codes limits(dtype);
  return Cast(Minimum(Maximum(NearestCode(x, dtype), limits.lowest), limits.highest), dtype);
}

Value ScaleToReach(double code, Value end) {
  return Select(Greater(code * end, ScalarLike(end, 0)), code / end,
                ScalarLike(end, LargestFinite(end.dtype())));
}

}  // namespace runnel
