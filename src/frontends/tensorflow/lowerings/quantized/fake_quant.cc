// Ops that round floats to the values that quantized codes could hold. Gradients pass straight through.
#include <cmath>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/quantized/ranges.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Value Inside(Value x, const Interval& interval) {
  return And(GreaterEqual(x, interval.min), LessEqual(x, interval.max));
}

Value Masked(Value x, Value mask) { return x * Cast(mask, x.dtype()); }

// The evenly spaced values of a FakeQuant op: its interval, moved so that one of them is exactly zero.
class Grid {
 public:
  struct Levels {
    explicit Levels(const SourceNode& node) : lowest(node.Bool("narrow_range") ? 1 : 0) {
      const int64_t bits = node.Int("num_bits");
      Require(bits >= 2 && bits <= 16, "num_bits must be between 2 and 16, but it is ", bits);
      highest = (1 << bits) - 1;
    }
    double lowest;
    double highest;
  };

  Grid(const Levels& levels, const Interval& given)
      : step_((given.max - given.min) / (levels.highest - levels.lowest)),
        inverse_step_((levels.highest - levels.lowest) / (given.max - given.min)),
        unset_(And(Equal(given.min, ScalarLike(step_, 0)), Equal(given.max, ScalarLike(step_, 0)))) {
    const Value zero =
        RoundHalfAway(Minimum(Maximum(levels.lowest - given.min / step_, levels.lowest), levels.highest));
    nudged_ = {(levels.lowest - zero) * step_, (levels.highest - zero) * step_};
  }

  // TensorFlow divides by the step in one op and multiplies in the others, which differ at ties.
  Value Snap(Value x, bool divide) const {
    const Value shifted = Clamp(x, nudged_.min, nudged_.max) - nudged_.min;
    const Value zero = Floor(-nudged_.min * inverse_step_ + 0.5);
    const Value snapped = Floor((divide ? shifted / step_ : shifted * inverse_step_) - zero + 0.5) * step_;
    return IsAll(unset_, 0) ? snapped : Select(unset_, ScalarLike(x, 0), snapped);
  }
  // The cotangents of x and of the interval's ends, which take those of the elements that they clip.
  Values Gradients(Value dy, Value x) const {
    const auto clipped = [&](Value beyond) { return SumLike(Masked(dy, And(beyond, Not(unset_))), step_); };
    return {Masked(dy, Or(unset_, Inside(x, nudged_))), clipped(Less(x, nudged_.min)),
            clipped(Greater(x, nudged_.max))};
  }

 private:
  Value step_;
  Value inverse_step_;
  Value unset_;  // A new variable's interval is [0, 0], and gives zeros.
  Interval nudged_;
};

enum class Ends : uint8_t { kAttributes, kScalars, kPerChannel };

Interval IntervalOf(const SourceNode& node, Ends ends, int x_input) {
  if (ends == Ends::kAttributes) {
    const float min = node.Float("min");
    const float max = node.Float("max");
    Require(min < max, "min must be below max, but they are ", min, " and ", max);
    return {ScalarLike(node.input(0), min), ScalarLike(node.input(0), max)};
  }
  const auto end = [&](int input) {
    if (ends == Ends::kScalars) return OfRank(node.input(input), 0);
    return Reshape(OfRank(node.input(input), 1), Flatten(DimOf(node.input(x_input), -1)));
  };
  return {end(x_input + 1), end(x_input + 2)};
}

Value LowerFakeQuant(SourceNode& node, Ends ends) {
  const Grid::Levels levels(node);
  const Value x = node.input(0);
  const Interval interval = IntervalOf(node, ends, 0);
  const Value y = Grid(levels, interval).Snap(x, ends == Ends::kScalars);
  return node.builder().WithGradient({x, interval.min, interval.max}, {y}, [levels](Backward& backward) {
    const Grid grid(levels, {backward.input(1), backward.input(2)});
    const Values gradients = grid.Gradients(backward.cotangent(), backward.input(0));
    for (int i = 0; i < 3; ++i) backward.Add(i, gradients[i]);
  })[0];
}

Values LowerFakeQuantGradient(SourceNode& node, Ends ends) {
  CheckSame(ShapeOf(node.input(0)), ShapeOf(node.input(1)));
  Values gradients =
      Grid(Grid::Levels(node), IntervalOf(node, ends, 1)).Gradients(node.input(0), node.input(1));
  gradients.resize(node.output_dtypes().size());
  return gradients;
}

Interval ObservedInterval(Value x, int64_t axis) {
  if (axis == -1) return {ReduceAll(ReduceKind::kMin, x), ReduceAll(ReduceKind::kMax, x)};
  Require(axis >= 0 && axis < x.rank(), "axis ", axis, " is not in [-1, ", x.rank(), ")");
  Axes others;
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis) others.push_back(i);
  }
  return {Reduce(ReduceKind::kMin, x, others, true), Reduce(ReduceKind::kMax, x, others, true)};
}

// Rounds to multiples of one step, which is as fine as it can be while the codes cover the interval.
Value QuantizeAndDequantize(const SourceNode& node, Value min, Value max, int64_t bits) {
  const Value x = node.input(0);
  const bool is_signed = node.Bool("signed_input");
  const bool given = node.Bool("range_given");
  const int64_t axis = node.GetOr<int64_t>("axis", -1);
  Require((kFloating | kHalves).contains(x.dtype()), "cannot round ", x.dtype());
  Require(bits > 0 && bits < (is_signed ? 62 : 63), "num_bits cannot be ", bits);
  const double highest = std::ldexp(1, static_cast<int>(is_signed ? bits - 1 : bits)) - 1;
  const double lowest = is_signed ? -highest - (node.GetOr("narrow_range", false) ? 0 : 1) : 0;

  const Interval interval = given ? Interval::AlongAxis(x, axis, min, max) : ObservedInterval(x, axis);
  if (given) Check(Not(Greater(interval.min, interval.max)), "input_min cannot be above input_max");
  const Value min_scale = ScaleToReach(lowest, interval.min);
  const Value max_scale = ScaleToReach(highest, interval.max);
  const Value min_decides = Less(min_scale, max_scale);
  const Value step = Select(min_decides, interval.min / lowest, interval.max / highest);
  const Value clamped = !given ? x
                               : Clamp(x, Select(min_decides, interval.min, lowest * step),
                                       Select(min_decides, highest * step, interval.max));
  const Value scaled = clamped * Select(min_decides, min_scale, max_scale);
  const bool half_up = node.Has("round_mode") && node.Choice("round_mode", {"HALF_TO_EVEN", "HALF_UP"}) == 1;
  return (half_up ? Floor(scaled + 0.5) : Round(scaled)) * step;
}

Value StraightThrough(Value x, Value y) {
  return x.builder().WithGradient({x}, {y},
                                  [](Backward& backward) { backward.Add(0, backward.cotangent()); })[0];
}

Value MaskByInterval(Value dy, Value x, Value min, Value max, int64_t axis) {
  return Masked(dy, Inside(x, Interval::AlongAxis(x, axis, min, max)));
}

Value LowerQuantizeAndDequantizeV4(SourceNode& node) {
  const Value y = QuantizeAndDequantize(node, node.input(1), node.input(2), node.Int("num_bits"));
  return node.builder().WithGradient(node.inputs(), {y}, [axis = node.Int("axis")](Backward& backward) {
    backward.Add(0, MaskByInterval(backward.cotangent(), backward.input(0), backward.input(1),
                                   backward.input(2), axis));
  })[0];
}

}  // namespace

void AddFakeQuantLowerings(Lowerings& ops) {
  const auto lower = [&ops](const std::string& name, Ends ends) {
    ops.Lower(name, [ends](SourceNode& node) { return LowerFakeQuant(node, ends); });
    ops.Lower(name + "Gradient", [ends](SourceNode& node) { return LowerFakeQuantGradient(node, ends); });
  };
  lower("FakeQuantWithMinMaxArgs", Ends::kAttributes);
  lower("FakeQuantWithMinMaxVars", Ends::kScalars);
  lower("FakeQuantWithMinMaxVarsPerChannel", Ends::kPerChannel);

  const LowerOptions ranked = {.needs = {.ranks = true}};
  ops.Lower("QuantizeAndDequantize", [](SourceNode& node) {
    const Value x = node.input(0);
    return StraightThrough(
        x, QuantizeAndDequantize(node, ScalarLike(x, node.Float("input_min")),
                                 ScalarLike(x, node.Float("input_max")), node.Int("num_bits")));
  });
  ops.Lower(
      "QuantizeAndDequantizeV2",
      [](SourceNode& node) {
        return StraightThrough(
            node.input(0), QuantizeAndDequantize(node, node.input(1), node.input(2), node.Int("num_bits")));
      },
      ranked);
  ops.Lower("QuantizeAndDequantizeV3",
            [](SourceNode& node) {
              return StraightThrough(node.input(0), QuantizeAndDequantize(node, node.input(1), node.input(2),
                                                                          node.ConstantInt(3)));
            },
            {.needs = {.constants = {3}, .ranks = true}});
  ops.Lower("QuantizeAndDequantizeV4", LowerQuantizeAndDequantizeV4, ranked);
  ops.Lower(
      "QuantizeAndDequantizeV4Grad",
      [](SourceNode& node) {
        const Values& in = node.inputs();
        CheckSame(ShapeOf(in[0]), ShapeOf(in[1]));
        return Values{MaskByInterval(in[0], in[1], in[2], in[3], node.Int("axis")), ZerosLike(in[2]),
                      ZerosLike(in[3])};
      },
      ranked);
}

}  // namespace runnel
