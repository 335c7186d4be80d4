// Reductions over sliding windows, and their gradient.
#include <algorithm>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

class SlidingWindow {
 public:
  SlidingWindow(const Array& x, const Windows& windows) : windows_(windows) {
    for (const Sizes* list :
         {&windows.sizes, &windows.strides, &windows.input_dilations, &windows.dilations}) {
      RequireLength(list->size(), x.rank(), "the window's sizes, strides and dilations");
      for (const Size& size : *list)
        Require(!size.known() || size.number() > 0,
                "a window's sizes, strides and dilations must be positive");
    }
    RequireLength(windows.padding.size(), int64_t{2} * x.rank(), "the padding");
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      padding_.low.push_back(windows.padding[2 * axis]);
      padding_.high.push_back(windows.padding[2 * axis + 1]);
      padding_.interior.push_back(windows.input_dilations[axis] - 1);
      const bool slides = windows.sizes[axis] != 1 || windows.strides[axis] != 1 || padding_.low[axis] != 0 ||
                          padding_.high[axis] != 0 || padding_.interior[axis] != 0;
      if (slides) sliding_.push_back(axis);
      const Size padded = Max((x.size(axis) - 1) * windows.input_dilations[axis] + 1, 0) +
                          padding_.low[axis] + padding_.high[axis];
      const Size reach = (windows.sizes[axis] - 1) * windows.dilations[axis] + 1;
      sizes_.push_back(slides ? Max((padded - reach) / windows.strides[axis] + 1, 0) : x.size(axis));
    }
  }

  const Sizes& sizes() const { return sizes_; }  // Of the result.
  const Axes& sliding_axes() const { return sliding_; }
  Size taps() const { return ProductOf(windows_.sizes); }
  Array Pad(const Array& x, Value scalar) const { return Padded(x, scalar, padding_); }

  // Element k of every window, in row-major order.
  Value Tap(const Array& padded, Size k) const {
    Sizes starts(sizes_.size());
    for (int64_t axis = padded.rank() - 1; axis >= 0; --axis) {
      starts[axis] = k % windows_.sizes[axis] * windows_.dilations[axis];
      k = k / windows_.sizes[axis];
      // Where no window fits, the slice is empty but must still start inside.
      if (starts[axis] != 0 && (!sizes_[axis].known() || sizes_[axis] == 0))
        starts[axis] = Min(starts[axis], padded.size(axis));
    }
    return Sliced(padded, starts, sizes_, windows_.strides).Dense();
  }

  // Whether each window holds all the elements up to its own, or with `reverse` from its own on.
  bool IsCumulative(const Array& x, bool reverse) const {
    if (sliding_.size() != 1) return false;
    const int64_t axis = sliding_[0];
    const Size &ahead = (reverse ? padding_.high : padding_.low)[axis],
               &behind = (reverse ? padding_.low : padding_.high)[axis];
    return windows_.sizes[axis] == x.size(axis) && IsOneLess(ahead, x.size(axis)) && behind == 0 &&
           windows_.strides[axis] == 1 && windows_.dilations[axis] == 1 && padding_.interior[axis] == 0;
  }

  // The window as a core op's, and the layout in which x is [batch, spatial..., channels] for it.
  struct Pooling {
    Axes layout;
    PoolWindow pool;
  };
  std::optional<Pooling> AsPooling(const Array& x) const {
    constexpr size_t kMostSpatialAxes = 3;
    // Axes that do not slide but lie between the first and the last are spatial too.
    Axes layout = x.CheapOrder();
    const auto slides = [&](int64_t axis) { return IndexIn(sliding_, axis) != kNoAxis; };
    if (sliding_.empty()) return std::nullopt;
    if (slides(layout.back())) {
      const bool has_channels_first = layout.size() > 2 && !slides(layout[0]) && !slides(layout[1]);
      has_channels_first ? void(std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end()))
                         : layout.push_back(kNoAxis);
    }
    if (slides(layout.front())) layout.insert(layout.begin(), kNoAxis);
    if (layout.size() > kMostSpatialAxes + 2) return std::nullopt;
    PoolWindow pool;
    for (const int64_t axis : std::span(layout).subspan(1, layout.size() - 2)) {
      const Size &size = windows_.sizes[axis], &low = padding_.low[axis], &high = padding_.high[axis];
      const auto is_inside = [&](const Size& pad) {
        return pad.known() && pad.number() >= 0 && pad.number() < size.number();
      };
      if (!is_inside(low) || !is_inside(high) || !windows_.strides[axis].known() ||
          windows_.dilations[axis] != 1 || padding_.interior[axis] != 0) {
        return std::nullopt;
      }
      pool.sizes.push_back(size.number());
      pool.window.strides.push_back(windows_.strides[axis].number());
      pool.window.dilations.push_back(1);
      pool.window.pads.insert(pool.window.pads.end(), {low.number(), high.number()});
    }
    return Pooling{layout, pool};
  }

 private:
  // JAX writes an open n - 1 as -1 + n or n + -1.
  static bool IsOneLess(const Size& less, const Size& n) { return less - n == -1; }

  const Windows& windows_;
  Padding padding_;
  Sizes sizes_;
  Axes sliding_;
};

Values FoldWindows(const SlidingWindow& window, const Arrays& inputs, const Arrays& initial,
                   const ScalarFunction& combine) {
  Arrays padded;
  Values totals;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array start = Converted(initial[i], combine.parameters()[i]);
    padded.push_back(window.Pad(Converted(inputs[i], start.dtype()), start.Dense()));
    totals.push_back(start.Broadcasted({}, window.sizes()).Dense());
  }
  return Repeat(window.taps(), totals, [&](const Size& k, Values args) {
    for (const Array& x : padded) args.push_back(window.Tap(x, k));
    Values next = combine(args);
    RequireLength(next.size(), std::ssize(inputs), "its body's results");
    return next;
  });
}

// A body that XLA may apply in any grouping needs only a logarithmic number of steps, each of which doubles
// the reach of every total.
Value Accumulate(const Array& x, Value neutral, int64_t axis, bool reverse, ReduceKind kind) {
  Builder& builder = x.builder();
  if (kind == ReduceKind::kSum || kind == ReduceKind::kProd)
    return Apply(op::Cumulative{kind, axis, false, reverse}, {x.Dense()});
  const Value length = x.size(axis).In(builder);
  const Sizes none(x.rank(), 0);
  return builder.While(
      {x.Dense(), IntScalar(builder, 1)}, [&](const Values& state) { return Less(state[1], length); },
      [&](const Values& state) {
        Padding shift{none, none, none};
        (reverse ? shift.high : shift.low)[axis] = Size(state[1]);
        const Array padded = Padded(Array(state[0], x.sizes()), neutral, shift);
        const Value shifted = SlicedAlong(padded, axis, shift.high[axis], x.size(axis)).Dense();
        return Values{Combine(kind, state[0], shifted), state[1] * 2};
      })[0];
}

// Pools pass over NaN and start from the lowest finite number, so they serve only where all is finite. A sum
// that overflows merely takes the slower way.
Value IfAllFinite(Value x, FunctionRef<Value()> pooled, FunctionRef<Value()> otherwise) {
  const Value sum =
      Reduce(ReduceKind::kSum, Cast(x, kHalves.contains(x.dtype()) ? DType::kFloat32 : x.dtype()),
             AllAxes(x.rank()));
  return x.builder().If(
      IsFinite(sum), [&] { return Values{pooled()}; }, [&] { return Values{otherwise()}; })[0];
}

// A depthwise convolution with ones sums exactly, where an average would round.
Value SumWindows(Value images, const PoolWindow& pool, const Size& channels) {
  Sizes sizes = AsSizes(pool.sizes);
  sizes.insert(sizes.end(), {1, channels});
  return Conv(images, Filled(ScalarLike(images, 1), sizes).Dense(), pool.window);
}

std::optional<Array> ReduceWindowsBy(ReduceKind kind, const SlidingWindow& window, const Array& x,
                                     const Array& neutral, const ScalarFunction& combine) {
  for (const bool reverse : {false, true}) {
    if (window.IsCumulative(x, reverse))
      return Array(Accumulate(x, neutral.Dense(), window.sliding_axes()[0], reverse, kind), x.sizes());
  }
  const std::optional<SlidingWindow::Pooling> pooling = window.AsPooling(x);
  const bool is_sum = kind == ReduceKind::kSum;
  if (!pooling || !(kFloating | kHalves).contains(x.dtype()) || (!is_sum && kind != ReduceKind::kMax))
    return std::nullopt;
  const auto& [layout, pool] = *pooling;
  const Value images = x.Dense(layout);
  if (is_sum) return Array(SumWindows(images, pool, x.SizesOf(layout).back()), layout, window.sizes());
  const Value result = IfAllFinite(
      images,
      [&, &pool = pool] {
        return Apply(op::Pool{PoolKind::kMax, pool}, {images});
      },
      [&, &layout = layout] {
        return Array(FoldWindows(window, {x}, {neutral}, combine)[0], window.sizes()).Dense(layout);
      });
  return Array(result, layout, window.sizes());
}

// The flat position in x of the element that each window selects, or -1 for a window of padding alone.
Value SelectInWindows(const SlidingWindow& window, const Array& x, const ScalarFunction& select) {
  Builder& builder = x.builder();
  const Value none = IntScalar(builder, -1), zero = ZeroOf(builder, x.dtype());
  const Array values = window.Pad(x, zero);
  const Array positions =
      window.Pad(Positions(builder, DType::kInt64, {ProductOf(x.sizes())}, 0).Reshaped(x.sizes()), none);
  const Values start = {Filled(zero, window.sizes()).Dense(), Filled(none, window.sizes()).Dense()};
  return Repeat(window.taps(), start, [&](const Size& k, const Values& best) {
    const Value value = window.Tap(values, k), position = window.Tap(positions, k);
    const Value stays =
        Or(Equal(position, none), And(NotEqual(best[1], none), select({best[0], value}).at(0)));
    return Values{Select(stays, best[0], value), Select(stays, best[1], position)};
  })[1];
}

}  // namespace

Arrays ReducedWindows(const Arrays& inputs, const Arrays& initial, const Windows& windows,
                      const ScalarFunction& combine) {
  RequireLength(initial.size(), std::ssize(inputs), "the initial values");
  RequireLength(combine.parameters().size(), 2 * std::ssize(inputs), "its body's parameters");
  for (const Array& x : inputs) RequireSameSizes(x.sizes(), inputs[0].sizes());
  for (const Array& x : initial) RequireSameSizes(x.sizes(), {});
  const SlidingWindow window(inputs.at(0), windows);
  const std::optional<ReduceKind> kind = combine.AsReduction();
  if (kind && IsNeutral(initial[0].stored(), *kind) && inputs[0].dtype() == combine.parameters()[0]) {
    if (std::optional<Array> result = ReduceWindowsBy(*kind, window, inputs[0], initial[0], combine))
      return {*result};
  }
  Arrays results;
  for (const Value total : FoldWindows(window, inputs, initial, combine))
    results.emplace_back(total, window.sizes());
  return results;
}

Array SelectedAndScattered(const Array& x, const Array& source, const Array& initial, const Windows& windows,
                           const ScalarFunction& select, const ScalarFunction& combine) {
  const SlidingWindow window(x, windows);
  RequireSameSizes(source.sizes(), window.sizes());
  const auto scatter = [&] {
    const Array positions(SelectInWindows(window, x, select), window.sizes());
    const IndexAxes axes{.collapsed = {0}, .indexed = {0}, .index_vector = x.rank()};
    return Scattered({initial.Broadcasted({}, {ProductOf(x.sizes())})}, positions, {source}, axes, combine)[0]
        .Reshaped(x.sizes());
  };
  const std::optional<SlidingWindow::Pooling> pooling = window.AsPooling(x);
  const auto keeps_first_largest = [](Builder& /*builder*/, const Values& pair) {
    return Values{GreaterEqual(pair[0], pair[1])};
  };
  if (!pooling || !kFloating.contains(x.dtype()) || select.parameters() != std::vector(2, x.dtype()) ||
      combine.AsReduction() != ReduceKind::kSum || !IsNeutral(initial.stored(), ReduceKind::kSum) ||
      !select.Is(keeps_first_largest)) {
    return scatter();
  }
  const Axes& layout = pooling->layout;
  const Value images = x.Dense(layout);
  const Value result = IfAllFinite(
      images,
      [&] {
        return Apply(op::MaxPoolGrad{pooling->pool}, {images, source.Dense(layout)});
      },
      [&] { return scatter().Dense(layout); });
  return {result, layout, x.sizes()};
}

}  // namespace runnel::stablehlo
