// Reductions along whole axes.
#include <algorithm>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"

namespace runnel::stablehlo {
namespace {

// The stored axes stay, with size 1, since the result is usually broadcast back along them.
Array ReduceStored(const Array& array, const Axes& axes,
                   FunctionRef<Value(Value, const Axes& positions)> reduce) {
  const Array x = array.Materialized();
  const Axes kept = OtherAxes(x.rank(), axes);
  Axes positions, layout;
  for (const int64_t axis : x.layout()) {
    if (IndexIn(axes, axis) != kNoAxis) positions.push_back(std::ssize(layout));
    layout.push_back(IndexIn(kept, axis));
  }
  return {reduce(x.stored(), positions), layout, x.SizesOf(kept)};
}

Array ReduceBy(ReduceKind kind, const Array& x, const Axes& axes) {
  return ReduceStored(x, axes, [&](Value stored, const Axes& positions) {
    return positions.empty() ? stored : Reduce(kind, stored, positions, true);
  });
}

// The body of JAX's argmax and argmin, on (value, index) pairs: NaN wins, and then the lower index.
Recipe ArgReduceBody(ReduceKind kind) {
  return [kind](Builder& /*builder*/, const Values& x) {
    const Value wins =
        Or(Compare(kind == ReduceKind::kMax ? Direction::kGreater : Direction::kLess, x[0], x[2]),
           NotEqual(x[0], x[0]));
    return Values{Select(wins, x[0], x[2]),
                  Select(Or(wins, And(Equal(x[0], x[2]), Less(x[1], x[3]))), x[1], x[3])};
  };
}

// The builder merges equal nodes, but not long constants.
bool HoldsPositions(const Array& x, int64_t axis) {
  if (x.layout() != Axes{axis}) return false;
  const Value given = x.stored(), positions = Positions(x.builder(), x.dtype(), x.sizes(), axis).stored();
  return given == positions || (given.constant() != nullptr && positions.constant() != nullptr &&
                                Identical(*given.constant(), *positions.constant()));
}

std::optional<Arrays> MatchArgReduce(const Arrays& inputs, const Arrays& initial, const Axes& axes,
                                     const ScalarFunction& combine) {
  if (inputs.size() != 2 || axes.size() != 1) return std::nullopt;
  const Array &x = inputs[0], &indices = inputs[1];
  const Size& length = x.size(axes[0]);
  if (!(kReal | kHalves).contains(x.dtype()) || !kIndices.contains(indices.dtype()) || length == 0 ||
      length == 1 ||
      combine.parameters() != std::vector{x.dtype(), indices.dtype(), x.dtype(), indices.dtype()} ||
      !IsNeutral(initial[1].stored(), ReduceKind::kSum) || !HoldsPositions(indices, axes[0])) {
    return std::nullopt;
  }
  for (const ReduceKind kind : {ReduceKind::kMax, ReduceKind::kMin}) {
    if (!IsNeutral(initial[0].stored(), kind) || !combine.Is(ArgReduceBody(kind))) continue;
    const Array first = ReduceStored(x, axes, [&](Value stored, const Axes& positions) {
      const Value is_best =
          Or(Equal(stored, Reduce(kind, stored, positions, true)), NotEqual(stored, stored));
      const Value index =
          Apply(op::ArgReduce{ReduceKind::kMax, positions.at(0)}, {Cast(is_best, DType::kInt32)});
      return Cast(ExpandDims(index, positions[0]), indices.dtype());
    });
    return Arrays{ReduceBy(kind, x, axes), first};
  }
  return std::nullopt;
}

// From the first element to the last, as XLA does on the CPU.
Arrays Fold(const Arrays& inputs, const Arrays& initial, const Axes& axes, const ScalarFunction& combine) {
  const Axes kept = OtherAxes(inputs[0].rank(), axes);
  const Sizes sizes = inputs[0].SizesOf(kept);
  const Size count = ProductOf(inputs[0].SizesOf(axes));
  Sizes stacked = sizes;
  stacked.insert(stacked.begin(), count);
  Values stacks, totals;
  for (size_t i = 0; i < inputs.size(); ++i) {
    stacks.push_back(inputs[i].Transposed(Chain(axes, kept)).Reshaped(stacked).Dense());
    totals.push_back(Converted(initial[i], combine.parameters()[i]).Broadcasted({}, sizes).Dense());
  }
  totals = Repeat(count, totals, [&](const Size& k, Values args) {
    for (const Value stack : stacks) args.push_back(Gather(stack, k.In(stack.builder())));
    Values next = combine(args);
    RequireLength(next.size(), std::ssize(stacks), "its body's results");
    return next;
  });
  Arrays results;
  for (const Value total : totals) results.emplace_back(total, sizes);
  return results;
}

}  // namespace

Arrays Reduced(const Arrays& inputs, const Arrays& initial, const Axes& axes, const ScalarFunction& combine) {
  RequireLength(initial.size(), std::ssize(inputs), "the initial values");
  RequireLength(combine.parameters().size(), 2 * std::ssize(inputs), "its body's parameters");
  RequireAxes(axes, inputs.at(0).rank(), "the axes");
  for (const Array& x : inputs) RequireSameSizes(x.sizes(), inputs[0].sizes());
  for (const Array& x : initial) RequireSameSizes(x.sizes(), {});
  if (const std::optional<ReduceKind> kind = combine.AsReduction()) {
    const DType dtype = combine.parameters()[0];
    const Array total = ReduceBy(*kind, Converted(inputs[0], dtype), axes);
    if (IsNeutral(initial[0].stored(), *kind)) return {total};
    return {Elementwise({Converted(initial[0], dtype), total},
                        [&](const Values& x) { return Combine(*kind, x[0], x[1]); })};
  }
  if (std::optional<Arrays> results = MatchArgReduce(inputs, initial, axes, combine)) return *results;
  Axes ascending = axes;
  std::sort(ascending.begin(), ascending.end());
  return Fold(inputs, initial, ascending, combine);
}

}  // namespace runnel::stablehlo
