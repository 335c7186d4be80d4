// Converting between floats and quantized codes, and between codes of different widths.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/quantized/ranges.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

enum class Mode : uint8_t { kMinCombined, kMinFirst, kScaled };

Mode ModeOf(const SourceNode& node) {
  return static_cast<Mode>(node.Choice("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}));
}

double LowestUsed(const SourceNode& node, const Codes& codes) {
  return codes.lowest + (node.Bool("narrow_range") ? 1 : 0);
}

// An interval that holds zero, and is not so narrow that all its codes stand for one number.
Interval Widen(const Interval& given, double least_width) {
  Check(Not(Less(given.max, given.min)), "max_range cannot be below min_range");
  const Value min = Minimum(given.min, 0);
  const Value width = Maximum(Maximum(Abs(given.min), Abs(given.max)), 1) * least_width;
  return {min, Maximum(Maximum(given.max, min + width), 0)};
}

Values LowerQuantize(SourceNode& node) {
  const Value x = node.input(0);
  const DType dtype = node.Type("T");
  const Codes codes(dtype);
  const Mode mode = ModeOf(node);
  const bool to_even = node.Choice("round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}) == 1;
  Require(!to_even || mode == Mode::kScaled, "HALF_TO_EVEN needs the mode SCALED");
  const int64_t axis = node.Int("axis");
  Interval range =
      Widen(Interval::AlongAxis(x, axis, node.input(1), node.input(2)), node.Float("ensure_minimum_range"));
  Value quantized;
  if (mode == Mode::kMinFirst) {
    quantized = range.Encode(x, dtype);
  } else if (mode == Mode::kMinCombined) {
    const Value scale = AsFloat(codes.steps() / Cast(range.max - range.min, DType::kFloat64));
    const Value steps = (Clamp(x, range.min, range.max) - range.min) * scale;
    quantized = codes.lowest < 0 ? RoundHalfAway(steps + codes.lowest) : steps + 0.5;
  } else {
    const double lowest = LowestUsed(node, codes);
    const Value scale = Minimum(ScaleToReach(lowest, range.min), ScaleToReach(codes.highest, range.max));
    range = {lowest / scale, codes.highest / scale};
    const Value steps = Clamp(x, range.min, range.max) * scale;
    quantized = to_even ? Round(steps) : RoundHalfAway(steps);
  }
  if (axis != -1) range = {Flatten(range.min), Flatten(range.max)};
  return {Cast(quantized, dtype), range.min, range.max};
}

Value Dequantize(const SourceNode& node, const Interval& range) {
  const Value x = node.input(0);
  const Codes codes(x.dtype());
  const Mode mode = ModeOf(node);
  if (mode == Mode::kMinFirst) return range.Decode(x);
  if (mode == Mode::kMinCombined) {
    return (AsFloat(x) - codes.lowest) * ((range.max - range.min) / codes.steps()) + range.min;
  }
  const Value step = range.max / codes.highest;
  return AsFloat(x) * (codes.lowest == 0 ? step : Maximum(range.min / LowestUsed(node, codes), step));
}

Value ShiftRight(Value x, int bits) { return x.builder().Lower("RightShift", {x, ScalarLike(x, bits)})[0]; }

// From 32 bits to 8, in fixed point with 16 fractional bits.
Values Requantize(const SourceNode& node, const Interval& to) {
  constexpr double kOne = 1 << 16;
  const Value x = node.input(0);
  Require(x.dtype() == DType::kInt32 && node.Type("out_type") == DType::kUInt8, "cannot requantize ",
          x.dtype(), " to ", node.Type("out_type"), "; expected int32 to uint8");
  const Interval from = Interval::OfInputs(node, 1);
  const auto wide = [](Value value) { return Cast(value, DType::kFloat64); };
  const Value width = wide(to.max - to.min);
  const auto over_width = [&](Value value) {
    return Select(Equal(width, ScalarLike(width, 0)), ScalarLike(width, 0), value / width);
  };
  const Value scale = Int64(over_width(255 * kOne * wide(from.max - from.min)));
  const Value middle = Int64((from.min + from.max) / 2 * AsFloat(over_width(ScalarLike(width, 255))) * kOne);
  const Value start = Int64(RoundHalfAway(over_width(kOne * (wide(to.min) * 255))));
  const Value codes = ShiftRight(ShiftRight(Int64(x) * scale, 32) + (middle - start + kOne / 2), 16);
  return {Cast(Minimum(Maximum(codes, 0), 255), DType::kUInt8), to.min, to.max};
}

// The part of the input's interval that its codes use, widened downwards to zero.
Interval UsedInterval(const SourceNode& node) {
  const Interval range = Interval::OfInputs(node, 1);
  return {Minimum(range.DecodePrecisely(ReduceAll(ReduceKind::kMin, node.input(0))), 0),
          range.DecodePrecisely(ReduceAll(ReduceKind::kMax, node.input(0)))};
}

}  // namespace

void AddQuantizeLowerings(Lowerings& ops) {
  const LowerOptions ranked = {.needs = {.ranks = true}};
  ops.Lower("QuantizeV2", LowerQuantize, ranked);
  ops.Lower(
      "Dequantize",
      [](SourceNode& node) {
        const auto range = Interval::AlongAxis(node.input(0), node.Int("axis"), node.input(1), node.input(2));
        return Cast(Dequantize(node, range), node.Type("dtype"));
      },
      ranked);
  ops.Lower("Requantize", [](SourceNode& node) {
    const Interval to = Interval::OfInputs(node, 3);
    Check(LessEqual(to.min, Minimum(to.max, 0)),
          "the requested minimum cannot be above 0 or above the maximum");
    return Requantize(node, to);
  });
  ops.Lower("RequantizationRange", [](SourceNode& node) {
    const Interval used = UsedInterval(node);
    return Values{used.min, used.max};
  });
  ops.Lower("QuantizeDownAndShrinkRange",
            [](SourceNode& node) { return Requantize(node, UsedInterval(node)); });
}

}  // namespace runnel
