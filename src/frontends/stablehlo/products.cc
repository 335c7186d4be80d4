// General products and convolutions, as MatMul and Conv between as few copies as they allow.
#include <algorithm>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

// One side of a product.
struct Factor {
  Factor(const Array& operand, Axes batch_axes, Axes contracted_axes, int64_t first_result_axis)
      : x(operand.Materialized()),
        batch(std::move(batch_axes)),
        contracted(std::move(contracted_axes)),
        free(OtherAxes(x.rank(), Chain(batch, contracted))),
        first_free(first_result_axis) {}

  // For one of its own axes that is not contracted.
  int64_t ResultAxis(int64_t axis) const {
    if (axis == kNoAxis) return kNoAxis;
    return IndexIn(batch, axis) != kNoAxis ? IndexIn(batch, axis) : first_free + IndexIn(free, axis);
  }
  Axes ResultAxes(Axes axes) const {
    for (int64_t& axis : axes) axis = ResultAxis(axis);
    return axes;
  }
  // Those of `axes` that are stored, in that order.
  Axes Stored(const Axes& axes) const {
    Axes stored = x.layout();
    std::erase_if(stored, [&](int64_t axis) { return IndexIn(axes, axis) == kNoAxis; });
    return stored;
  }
  bool EndsContracted() const {
    const Axes stored = Stored(Chain(contracted, free));
    return stored.empty() || IndexIn(contracted, stored.back()) != kNoAxis;
  }
  // Variables become constants only in a later pass.
  bool IsWeights() const {
    constexpr int kMostHops = 4;
    Value value = x.stored();
    for (int hop = 0; hop < kMostHops && (value.op().traits().view || value.op() == OpId::kCast); ++hop)
      value = value.inputs()[0];
    return value.op() == OpId::kConst || value.op() == OpId::kReadVariable;
  }
  // Each of `rows` and `columns` becomes one axis.
  Value AsMatrices(const Axes& leading, const Axes& rows, const Axes& columns) const {
    const Value dense = x.Dense(Chain(leading, OneAtLeast(rows), OneAtLeast(columns)));
    if (rows.size() <= 1 && columns.size() <= 1) return dense;
    Sizes sizes = x.SizesOf(leading);
    sizes.insert(sizes.end(), {ProductOf(x.SizesOf(rows)), ProductOf(x.SizesOf(columns))});
    return WithSizes(dense, sizes);
  }
  static Axes OneAtLeast(const Axes& axes) { return axes.empty() ? Axes{kNoAxis} : axes; }

  Array x;
  Axes batch, contracted, free;
  int64_t first_free;
};

// Devices pack weights that are on the right, and attention's weights must be on the left.
bool IsBetterSwapped(const Factor& left, const Factor& right, int64_t last) {
  if (left.IsWeights() != right.IsWeights()) return left.IsWeights();
  if (left.EndsContracted() != right.EndsContracted()) return right.EndsContracted();
  const size_t rows = left.Stored(left.free).size(), columns = right.Stored(right.free).size();
  if (!left.batch.empty() && std::min(rows, columns) == 1 && rows != columns) return columns > rows;
  return last != kNoAxis && IndexIn(left.ResultAxes(left.free), last) != kNoAxis;
}

// The axis that is long enough to be the rows by itself, or kNoAxis.
int64_t LongAxisAmong(const Array& x, const Axes& axes) {
  constexpr int64_t kFewestRows = 32;
  const auto length = [&](int64_t axis) {
    return x.size(axis).known() ? x.size(axis).number() : kFewestRows;
  };
  const int64_t longest = *std::max_element(axes.begin(), axes.end(),
                                            [&](int64_t a, int64_t b) { return length(a) < length(b); });
  return length(longest) >= kFewestRows ? longest : kNoAxis;
}

Array MultiplyMatrices(const Factor& left, const Factor& right, const Sizes& sizes, DType accumulator) {
  const Axes inner = left.Stored(left.contracted), columns = right.Stored(right.free);
  Axes right_inner;
  for (const int64_t axis : inner) right_inner.push_back(right.contracted[IndexIn(left.contracted, axis)]);
  const bool transpose_a = !left.EndsContracted(), transpose_b = right.EndsContracted() && !columns.empty();
  Axes leading = left.batch, right_leading = right.batch, rows = left.Stored(left.free);
  // Against a single matrix, the rows may keep their axes, and with them the shape of a residual or a bias.
  if (leading.empty() && !transpose_a && !left.free.empty()) {
    const Axes& layout = left.x.layout();
    const bool stays = inner.size() == 1 && layout.size() > 1 && layout.back() == inner[0];
    leading = stays ? Axes(layout.begin(), layout.end() - 1) : left.free;
    rows = {leading.back()};
    leading.pop_back();
  } else if (rows.size() > 1 && !transpose_a && !right.IsWeights()) {
    // Grouped attention shares keys among several heads, which then stay an axis of the batch.
    if (const int64_t kept = LongAxisAmong(left.x, rows); kept != kNoAxis) {
      std::erase(rows, kept);
      leading = Chain(leading, rows);
      right_leading.resize(leading.size(), kNoAxis);
      rows = {kept};
    }
  }
  const Value a = transpose_a ? left.AsMatrices(leading, inner, rows) : left.AsMatrices(leading, rows, inner);
  const Value b = transpose_b ? right.AsMatrices(right_leading, columns, right_inner)
                              : right.AsMatrices(right_leading, right_inner, columns);
  Value product = Apply(op::MatMul{transpose_a, transpose_b, accumulator}, {a, b});
  const Axes layout = Chain(left.ResultAxes(leading), left.ResultAxes(Factor::OneAtLeast(rows)),
                            right.ResultAxes(Factor::OneAtLeast(columns)));
  if (rows.size() > 1 || columns.size() > 1)
    product = WithSizes(product, Filled(ScalarLike(a, 0), sizes).SizesOf(layout));
  return {product, layout, sizes};
}

DType AccumulatorFor(DType dtype) {
  return kHalves.contains(dtype) ? DType::kFloat32 : dtype == DType::kBool ? DType::kInt32 : dtype;
}

// ---- Convolutions. From here on, x is [batch, spatial..., features] and the kernel [spatial..., in, out].

int64_t SpatialRank(const Convolution& convolution) { return std::ssize(convolution.strides); }

bool HasOnly(const Axes& list, int64_t number) {
  return std::count(list.begin(), list.end(), number) == std::ssize(list);
}

Array AsResult(Value images, const Size& batch) {
  Sizes sizes = Array(images).sizes();
  sizes[0] = batch;
  return {images, sizes};
}

// Spreading the input and sliding the kernel over it is the gradient of a strided convolution, which skips
// the gaps.
std::optional<Array> ConvolveTransposed(const Array& x, const Array& kernel, const Convolution& convolution,
                                        DType accumulator) {
  const int64_t rank = SpatialRank(convolution);
  if (!HasOnly(convolution.strides, 1) || convolution.feature_groups != 1 || !kFloating.contains(accumulator))
    return std::nullopt;
  Window window{convolution.input_dilations, convolution.kernel_dilations};
  Sizes sizes = {x.size(0)};
  for (int64_t i = 0; i < rank; ++i) {
    const Size reach = (kernel.size(i) - 1) * window.dilations[i];
    const Size before = reach - convolution.padding[2 * i], after = reach - convolution.padding[2 * i + 1];
    // Outputs past the last window's end get nothing, as long as no further window would fit there.
    if (!before.known() || !after.known() || before.number() < 0 || after.number() <= -window.strides[i] ||
        x.size(i + 1) == 0)
      return std::nullopt;
    window.pads.insert(window.pads.end(), {before.number(), std::max<int64_t>(after.number(), 0)});
    sizes.push_back((x.size(i + 1) - 1) * window.strides[i] + 1 + reach - before - after);
  }
  sizes.push_back(kernel.size(rank + 1));
  const Value filter = Reversed(kernel, AllAxes(rank)).Dense(Chain(AllAxes(rank), {rank + 1, rank}));
  return Array(
      Apply(op::ConvInputGrad{window, accumulator}, {JoinSizes(x.builder(), sizes), filter, x.Dense()}),
      sizes);
}

// Leaves `convolution` with no input dilation, and a padding that a Window can hold.
Array PadExplicitly(const Array& x, Convolution& convolution, bool always) {
  const Sizes none(x.rank(), 0);
  Padding padding{none, none, none};
  for (int64_t i = 0; i < SpatialRank(convolution); ++i) {
    padding.interior[i + 1] = std::exchange(convolution.input_dilations[i], 1) - 1;
    for (const int64_t side : {0, 1}) {
      Size& size = convolution.padding[2 * i + side];
      if (always || !size.known() || size.number() < 0)
        (side == 0 ? padding.low : padding.high)[i + 1] = std::exchange(size, 0);
    }
  }
  return Padded(x, ZeroOf(x.builder(), x.dtype()), padding);
}

Array Slide(const Array& x, const Array& kernel, Convolution convolution, DType accumulator);

// For what Conv lacks: it sums, over the taps of the first spatial axis, convolutions along the others.
Array SlideAxisByAxis(const Array& x, const Array& kernel, Convolution rest, DType accumulator) {
  const Array padded = PadExplicitly(x, rest, /*always=*/true);
  const int64_t stride = rest.strides[0], dilation = rest.kernel_dilations[0];
  for (Axes* list : {&rest.strides, &rest.input_dilations, &rest.kernel_dilations})
    list->erase(list->begin());
  rest.padding.resize(rest.padding.size() - 2);
  const Size count = Max((padded.size(1) - (kernel.size(0) - 1) * dilation - 1) / stride + 1, 0);
  const auto tap = [&](const Size& k) {
    Sizes sizes(padded.sizes().begin() + 1, padded.sizes().end());
    sizes[0] = x.size(0) * count;
    const Array taps =
        SlicedAlong(kernel, 0, k, 1).Reshaped({kernel.sizes().begin() + 1, kernel.sizes().end()});
    return Slide(SlicedAlong(padded, 1, k * dilation, count, stride).Reshaped(sizes), taps, rest,
                 accumulator);
  };
  const Array first = tap(0);
  const Value sum = Repeat(kernel.size(0) - 1, {first.Dense()}, [&](const Size& k, const Values& total) {
    return Values{total[0] + tap(k + 1).Dense()};
  })[0];
  Sizes sizes = first.sizes();
  sizes[0] = count;
  sizes.insert(sizes.begin(), x.size(0));
  return {WithSizes(sum, sizes), sizes};
}

// With no spatial axis left, each group of features is a product of matrices.
Array MultiplyGroups(const Array& x, const Array& kernel, int64_t groups, DType accumulator) {
  const Array product = DotGeneral(x.Reshaped({x.size(0), groups, kernel.size(0)}),
                                   kernel.Reshaped({kernel.size(0), groups, kernel.size(1) / groups}),
                                   {{1}, {1}, {2}, {0}}, accumulator);
  return product.Transposed({1, 0, 2}).Reshaped({x.size(0), kernel.size(1)});
}

Array Slide(const Array& x, const Array& kernel, Convolution convolution, DType accumulator) {
  constexpr int64_t kMostSpatialAxes = 3;
  if (SpatialRank(convolution) == 0)
    return MultiplyGroups(x, kernel, convolution.feature_groups, accumulator);
  if (SpatialRank(convolution) > kMostSpatialAxes || !(kFloating | DType::kInt32).contains(accumulator))
    return SlideAxisByAxis(x, kernel, std::move(convolution), accumulator);
  if (!HasOnly(convolution.input_dilations, 1)) {
    if (std::optional<Array> result = ConvolveTransposed(x, kernel, convolution, accumulator)) return *result;
  }
  const Value padded = PadExplicitly(x, convolution, /*always=*/false).Dense();
  Window window{convolution.strides, convolution.kernel_dilations};
  for (const Size& size : convolution.padding) window.pads.push_back(size.number());
  return AsResult(Apply(op::Conv{window, accumulator}, {padded, kernel.Dense()}), x.size(0));
}

// Each group of the batch has outputs of its own, just as a group of features has.
Array BatchGroupsAsFeatures(const Array& x, int64_t groups) {
  Sizes sizes = x.sizes();
  sizes[0] = sizes[0] / groups;
  Sizes split = sizes;
  split.insert(split.begin(), groups);
  sizes.back() = sizes.back() * groups;
  Axes perm = AllAxes(x.rank() + 1);
  std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
  return x.Reshaped(split).Transposed(perm).Reshaped(sizes);
}

void Validate(const Convolution& convolution, int rank) {
  constexpr int kMostAxes = 8;  // Building takes exponential time in those past the third.
  Require(rank >= 2 && rank <= kMostAxes, "a convolution's operands cannot have rank ", rank);
  for (const Axes* list :
       {&convolution.strides, &convolution.input_dilations, &convolution.kernel_dilations}) {
    RequireLength(list->size(), rank - 2, "the strides and the dilations");
    for (const int64_t step : *list) Require(step > 0, "strides and dilations must be positive");
  }
  RequireLength(convolution.padding.size(), int64_t{2} * (rank - 2), "the padding");
  RequireAxes(convolution.reversed, rank - 2, "the reversed axes");
  RequireLength(convolution.output.size(), rank, "the output's axes");
  RequireAxes(convolution.output, rank, "the output's axes");
  Require(std::min(convolution.feature_groups, convolution.batch_groups) == 1,
          "the features or the batch may have groups, but not both");
}

}  // namespace

Array DotGeneral(const Array& lhs, const Array& rhs, const DotAxes& axes, DType dtype, int64_t last) {
  RequireAxes(Chain(axes.lhs_batch, axes.lhs_contracted), lhs.rank(), "the left operand's axes");
  RequireAxes(Chain(axes.rhs_batch, axes.rhs_contracted), rhs.rank(), "the right operand's axes");
  RequireSameSizes(lhs.SizesOf(axes.lhs_batch), rhs.SizesOf(axes.rhs_batch));
  RequireSameSizes(lhs.SizesOf(axes.lhs_contracted), rhs.SizesOf(axes.rhs_contracted));
  const DType accumulator = AccumulatorFor(dtype);
  // Where only one side knows a size, both learn it, so that they agree on which axes are stored.
  const auto prepared = [&](const Array& x, const Axes& own, const Array& other, const Axes& others) {
    Sizes sizes = x.sizes();
    for (size_t i = 0; i < own.size(); ++i)
      sizes[own[i]] = other.size(others[i]).known() ? other.size(others[i]) : sizes[own[i]];
    const Array informed(x.stored(), x.layout(), sizes);
    return lhs.dtype() == rhs.dtype() && lhs.dtype() != DType::kBool ? informed
                                                                     : Converted(informed, accumulator);
  };
  const Axes lhs_shared = Chain(axes.lhs_batch, axes.lhs_contracted),
             rhs_shared = Chain(axes.rhs_batch, axes.rhs_contracted);
  const Factor left(prepared(lhs, lhs_shared, rhs, rhs_shared), axes.lhs_batch, axes.lhs_contracted,
                    std::ssize(axes.lhs_batch));
  const Factor right(prepared(rhs, rhs_shared, lhs, lhs_shared), axes.rhs_batch, axes.rhs_contracted,
                     left.first_free + std::ssize(left.free));
  Sizes sizes = left.x.SizesOf(Chain(left.batch, left.free));
  for (const int64_t axis : right.free) sizes.push_back(right.x.size(axis));
  if (left.Stored(left.contracted).empty()) {
    const auto spread = [&](const Factor& side) {
      const Axes kept = OtherAxes(side.x.rank(), side.contracted);
      return Converted(side.x, accumulator)
          .Reshaped(side.x.SizesOf(kept))
          .Broadcasted(side.ResultAxes(kept), sizes);
    };
    return Converted(Elementwise({spread(left), spread(right)}, [](const Values& x) { return x[0] * x[1]; }),
                     dtype);
  }
  return Converted(IsBetterSwapped(left, right, last) ? MultiplyMatrices(right, left, sizes, accumulator)
                                                      : MultiplyMatrices(left, right, sizes, accumulator),
                   dtype);
}

Array Convolved(const Array& x, const Array& kernel, Convolution convolution, DType dtype) {
  Validate(convolution, x.rank());
  RequireLength(kernel.rank(), x.rank(), "the kernel's shape");
  // Narrower integers wrap around to the same result.
  const bool is_narrow = kIntegers.contains(dtype) && ElementSize(dtype) <= sizeof(int32_t);
  const DType accumulator = is_narrow ? DType::kInt32 : AccumulatorFor(dtype);
  const DType factors = x.dtype() == kernel.dtype() && x.dtype() != DType::kBool ? x.dtype() : accumulator;
  Array images = Converted(x, factors).Transposed(convolution.input);
  const Array filter =
      Reversed(Converted(kernel, factors).Transposed(convolution.kernel), convolution.reversed);
  if (convolution.batch_groups > 1) {
    images = BatchGroupsAsFeatures(images, convolution.batch_groups);
    convolution.feature_groups = convolution.batch_groups;
  }
  RequireSameSizes({images.sizes().back()}, {filter.size(x.rank() - 2) * convolution.feature_groups});
  Axes back;
  for (int axis = 0; axis < x.rank(); ++axis) back.push_back(IndexIn(convolution.output, axis));
  return Converted(Slide(images, filter, convolution, accumulator), dtype).Transposed(back);
}

}  // namespace runnel::stablehlo
