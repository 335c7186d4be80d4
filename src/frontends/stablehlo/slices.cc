// Ops that only move elements. They work in the order in which their operand is stored.
#include <algorithm>

#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"

namespace runnel::stablehlo {
namespace {

Value InOrder(const Array& x, const Sizes& list, const Axes& order) {
  Sizes ordered;
  for (const int64_t axis : order) ordered.push_back(list[axis]);
  return JoinSizes(x.builder(), ordered);
}

bool AreAll(const Sizes& list, int64_t number) {
  return std::count(list.begin(), list.end(), number) == std::ssize(list);
}

// Follows each element along an axis with `gap` scalars, the last one too.
Array Spread(const Array& x, Value scalar, int64_t axis, const Size& gap) {
  Require(gap.number() >= 0, "interior padding cannot be negative");
  Sizes sizes = x.sizes();
  sizes.insert(sizes.begin() + axis + 1, 1);
  const Sizes none(sizes.size(), 0);
  Padding padding{none, none, none};
  padding.high[axis + 1] = gap;
  const Array spread = Padded(x.Reshaped(sizes), scalar, padding);
  sizes = x.sizes();
  sizes[axis] = sizes[axis] * (gap + 1);
  return spread.Reshaped(sizes);
}

}  // namespace

Array Sliced(const Array& x, const Sizes& starts, const Sizes& sizes, const Sizes& strides) {
  RequireLength(starts.size(), x.rank(), "a slice's starts");
  RequireLength(sizes.size(), x.rank(), "a slice's sizes");
  const Axes order = x.CheapOrder();
  Sizes extents = sizes;
  if (AreAll(strides, 1)) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      Require(sizes[axis].number() >= 0, "a slice cannot have the size ", sizes[axis].number());
      // This keeps the list a constant where a size is open.
      if (sizes[axis] == x.size(axis) && starts[axis] == 0) extents[axis] = -1;
    }
    if (AreAll(extents, -1)) return x;
    return {Slice(x.Dense(order), InOrder(x, starts, order), InOrder(x, extents, order)), order, sizes};
  }
  RequireLength(strides.size(), x.rank(), "a slice's strides");
  for (int axis = 0; axis < x.rank(); ++axis)
    extents[axis] = starts[axis] + Max((sizes[axis] - 1) * strides[axis] + 1, 0);
  const Values inputs = {x.Dense(order), InOrder(x, starts, order), InOrder(x, extents, order),
                         InOrder(x, strides, order)};
  return {Apply(op::StridedSlice{}, inputs), order, sizes};
}

Array SlicedAlong(const Array& x, int64_t axis, const Size& start, const Size& size, const Size& stride) {
  Sizes starts(x.rank(), 0), sizes = x.sizes(), strides(x.rank(), 1);
  std::tie(starts[axis], sizes[axis], strides[axis]) = std::tie(start, size, stride);
  return Sliced(x, starts, sizes, strides);
}

Sizes ClampedStarts(const Array& x, Sizes starts, const Sizes& sizes) {
  RequireLength(starts.size(), x.rank(), "a slice's starts");
  RequireLength(sizes.size(), x.rank(), "a slice's sizes");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size last = x.size(axis) - sizes[axis];
    starts[axis] = last == 0 || starts[axis] == 0 ? 0 : Min(Max(starts[axis], 0), last);
  }
  return starts;
}

Array Updated(const Array& x, const Array& update, const Sizes& starts) {
  const Sizes clamped = ClampedStarts(x, starts, update.sizes());
  if (update.sizes() == x.sizes()) return update;
  const Axes order = x.CheapOrder();
  return {UpdateSlice(x.Dense(order), update.Dense(order), InOrder(x, clamped, order)), order, x.sizes()};
}

Array Padded(const Array& x, Value scalar, const Padding& padding) {
  for (const Sizes* list : {&padding.low, &padding.high, &padding.interior})
    RequireLength(list->size(), x.rank(), "the padding");
  Array result = x;
  Sizes sizes, starts, before, after, padded_sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size &low = padding.low[axis], &gap = padding.interior[axis];
    if (gap != 0) result = Spread(result, scalar, axis, gap);
    const Size spread = result.size(axis);
    const Size high = padding.high[axis] - (gap == 0 ? 0 : Min(gap, spread));
    sizes.push_back(low + spread + high);
    before.push_back(Max(low, 0));
    after.push_back(Max(high, 0));
    starts.push_back(before.back() - low);
    padded_sizes.push_back(before.back() + spread + after.back());
  }
  if (!AreAll(before, 0) || !AreAll(after, 0)) {
    const Axes order = result.CheapOrder();
    const Value paddings = Stack({InOrder(x, before, order), InOrder(x, after, order)}, 1);
    result = {Pad(result.Dense(order), paddings, scalar), order, padded_sizes};
  }
  return Sliced(result, starts, sizes);
}

Array Concatenated(const Arrays& parts, int64_t axis) {
  const Array& first = parts.at(0);
  RequireAxes({axis}, first.rank(), "the axis");
  const Axes order = first.CheapOrder();
  Sizes sizes = first.sizes();
  sizes[axis] = 0;
  Values values;
  for (const Array& part : parts) {
    RequireLength(part.rank(), first.rank(), "each part's shape");
    values.push_back(part.Dense(order));
    sizes[axis] = sizes[axis] + part.size(axis);
  }
  return {Concat(values, IndexIn(order, axis)), order, sizes};
}

Array Reversed(const Array& x, const Axes& axes) {
  RequireAxes(axes, x.rank(), "the axes");
  Axes positions;
  for (const int64_t axis : axes) positions.push_back(x.PositionOf(axis));
  std::erase(positions, kNoAxis);
  if (positions.empty()) return x;
  // A backward layer's output is turned up to three times.
  const auto* earlier = x.stored().As<op::Reverse>();
  const bool undoes = earlier != nullptr && earlier->axes == positions;
  return {undoes ? x.stored().inputs()[0] : Reverse(x.stored(), positions), x.layout(), x.sizes()};
}

Array Converted(const Array& x, DType dtype) { return {Convert(x.stored(), dtype), x.layout(), x.sizes()}; }

}  // namespace runnel::stablehlo
