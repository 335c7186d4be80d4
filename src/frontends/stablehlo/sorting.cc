// Sorts. Each finds an order along the last axis, and then gathers its inputs in that order.
#include <algorithm>
#include <limits>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

Value TakeInOrder(Value x, Value order) { return Gather(x, order, x.rank() - 1, x.rank() - 1); }

// It is stable, puts NaN last, and takes the two zeros for equal.
Value FirstPositions(Value keys, Value count, bool smallest) {
  return Apply(op::TopIndices{smallest},
               {keys.dtype() == DType::kBool ? Cast(keys, DType::kInt32) : keys, count});
}

// How a comparator orders its first `keys` inputs, with each deciding the ties of the one before.
struct KeyOrder {
  enum class Floats : uint8_t {
    kAsNumPy,  // JAX makes all zeros and all NaNs alike before it compares in the total order.
    kTotal,
    kPartial,
  };

  Value Key(Value x) const {
    if (floats == Floats::kAsNumPy && (kFloating | kHalves).contains(x.dtype())) {
      const Value zero = ScalarLike(x, 0), nan = ScalarLike(x, std::numeric_limits<double>::quiet_NaN());
      x = Select(NotEqual(x, x), nan, Select(Equal(x, zero), zero, x));
    }
    return floats == Floats::kPartial ? x : TotalOrderKey(x);
  }

  Values operator()(Builder& /*builder*/, const Values& pairs) const {
    Value before;
    for (size_t i = keys; i-- > 0;) {
      const Value a = Key(pairs[2 * i]), b = Key(pairs[2 * i + 1]), decides = Compare(direction, a, b);
      before = before ? Or(decides, And(Equal(a, b), before)) : decides;
    }
    return {before};
  }

  size_t keys;
  Floats floats;
  Direction direction;
};

std::optional<KeyOrder> MatchKeyOrder(const Values& inputs, const ScalarFunction& less) {
  constexpr size_t kMostKeys = 8;
  for (size_t keys = 1; keys <= std::min(inputs.size(), kMostKeys); ++keys) {
    const DType dtype = inputs[keys - 1].dtype();
    if (kComplex.contains(dtype) || less.parameters()[2 * keys - 2] != dtype ||
        less.parameters()[2 * keys - 1] != dtype)
      break;
    for (const auto floats :
         {KeyOrder::Floats::kAsNumPy, KeyOrder::Floats::kTotal, KeyOrder::Floats::kPartial}) {
      for (const Direction direction : {Direction::kLess, Direction::kGreater}) {
        if (const KeyOrder order{keys, floats, direction}; less.Is(order)) return order;
      }
    }
  }
  return std::nullopt;
}

// Stable sorts by each key, from the last to the first.
Value OrderByKeys(const Values& inputs, Value length, const KeyOrder& by) {
  Value order;
  for (size_t i = by.keys; i-- > 0;) {
    const Value keys = by.floats == KeyOrder::Floats::kTotal ? TotalOrderKey(inputs[i]) : inputs[i];
    const Value next =
        FirstPositions(order ? TakeInOrder(keys, order) : keys, length, by.direction == Direction::kLess);
    order = order ? TakeInOrder(order, next) : next;
  }
  return order;
}

// Merges neighbouring sorted runs of `width`. All elements at once count, by bisection, those of the other
// run that go before them.
Value MergeRuns(const Values& runs, Value width, Value length, const ScalarFunction& less) {
  Builder& builder = width.builder();
  const Value one = ScalarLike(width, 1), position = Iota(length), run = position / width;
  const Value is_second = Equal(And(run, one), one);
  const Value other_start = Xor(run, one) * width, other_end = Minimum(other_start + width, length);
  const Value before = builder.While(
      {Zeros(ShapeOf(runs[0]), DType::kInt64), width},
      [&](const Values& state) { return GreaterEqual(state[1], one); },
      [&](const Values& state) {
        const Value probe = other_start + state[0] + state[1] - 1;
        Values pairs;
        for (const Value x : runs) {
          const Value other = TakeInOrder(x, Minimum(probe, length - 1));
          // Of equal elements, the first run's go first.
          pairs.insert(pairs.end(), {Select(is_second, x, other), Select(is_second, other, x)});
        }
        const Value goes_before = And(Less(probe, other_end), Xor(less(pairs).at(0), is_second));
        return Values{Select(goes_before, state[0] + state[1], state[0]), state[1] / 2};
      })[0];
  // Sorting the places gives a permutation even if the comparator contradicts itself.
  return FirstPositions(position - And(run, one) * width + before, length, true);
}

Value OrderByMerging(const Values& inputs, Value length, const ScalarFunction& less) {
  Builder& builder = length.builder();
  return builder.While(
      {BroadcastTo(Iota(length), ShapeOf(inputs[0])), IntScalar(builder, 1)},
      [&](const Values& state) { return Less(state[1], length); },
      [&](const Values& state) {
        Values runs;
        for (const Value x : inputs) runs.push_back(TakeInOrder(x, state[0]));
        return Values{TakeInOrder(state[0], MergeRuns(runs, state[1], length, less)), state[1] * 2};
      })[0];
}

Axes WithAxisLast(const Array& x, int64_t axis) {
  RequireAxes({axis}, x.rank(), "the axis");
  return Chain(OtherAxes(x.rank(), {axis}), {axis});
}

}  // namespace

Arrays Sorted(const Arrays& inputs, int64_t axis, const ScalarFunction& less) {
  const Array& first = inputs.at(0);
  RequireLength(less.parameters().size(), 2 * std::ssize(inputs), "its body's parameters");
  const Axes layout = WithAxisLast(first, axis < 0 ? axis + first.rank() : axis);
  Values rows;
  for (const Array& x : inputs) {
    RequireSameSizes(x.sizes(), first.sizes());
    rows.push_back(x.Dense(layout));
  }
  const Value length = first.size(layout.back()).In(first.builder());
  const std::optional<KeyOrder> by = MatchKeyOrder(rows, less);
  const Value order = by ? OrderByKeys(rows, length, *by) : OrderByMerging(rows, length, less);
  Arrays results;
  for (const Value x : rows) results.emplace_back(TakeInOrder(x, order), layout, first.sizes());
  return results;
}

Arrays TopOf(const Array& x, const Size& k, int64_t axis, bool smallest) {
  const Axes layout = WithAxisLast(x, axis);
  const Value rows = x.Dense(layout),
              order = FirstPositions(TotalOrderKey(rows), k.In(x.builder()), smallest);
  Sizes sizes = x.sizes();
  sizes[axis] = k;
  return {{TakeInOrder(rows, order), layout, sizes}, {Cast(order, DType::kInt32), layout, sizes}};
}

}  // namespace runnel::stablehlo
