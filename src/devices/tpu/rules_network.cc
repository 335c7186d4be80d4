// Convolution and pooling, on [batch, spatial..., channels].
#include <algorithm>
#include <limits>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

// A window that takes `input` to `output`, with the padding that makes it come out exactly. The padding after
// an axis is negative where the window leaves its end out.
struct PlacedWindow {
  PlacedWindow(const Window& window, const Shape& input, const Shape& output, Ints window_sizes)
      : sizes(std::move(window_sizes)), strides(window.strides), dilations(window.dilations) {
    Need(input.num_elements() > 0 && output.num_elements() > 0, "its image is empty");
    for (int i = 0; i < rank(); ++i) {
      const int64_t overhang = (output[i + 1] - 1) * strides[i] + Span(i) - input[i + 1];
      const int64_t before = window.same ? std::max<int64_t>(overhang, 0) / 2 : window.pads[2 * i];
      pads.insert(pads.end(), {before, overhang - before});
      constexpr int64_t kLongestSpan = 1 << 16;
      Need(Span(i) <= kLongestSpan && before <= kLongestSpan, "its window is too large");
    }
  }

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t Span(int axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }
  // The padding with which the window goes back from the spread-out output to the input.
  Ints ReversePads() const {
    Ints reversed;
    for (int i = 0; i < 2 * rank(); ++i) reversed.push_back(Span(i / 2) - 1 - pads[i]);
    return reversed;
  }

  Ints sizes;
  Ints strides;
  Ints dilations;
  Ints pads;
};

Ints Spatial(const Shape& filter) { return {filter.begin(), filter.end() - 2}; }

// With `margin` entries for the batch and for the channels.
Ints WholeImage(Ints spatial, int64_t fill, int margin = 1) {
  spatial.insert(spatial.begin(), margin, fill);
  spatial.insert(spatial.end(), margin, fill);
  return spatial;
}

struct Convolution {
  std::string_view layout;  // With a * for the spatial axes.
  Ints strides;
  Ints pads;
  Ints input_dilations;
  Ints filter_dilations;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};

constexpr std::string_view kForward = "[b, *, f]x[*, i, o]->[b, *, f]";

Value Convolve(const Site& site, const Value& x, const Value& filter, const Convolution& conv) {
  const std::string axes = List(Sequence(0, x.rank() - 2));
  std::string layout;
  for (const char letter : conv.layout)
    layout += letter == '*' ? axes.substr(1, axes.size() - 2) : Cat(letter);
  return site.emit.Op(
      "convolution", {x, filter}, site.result(),
      Cat("dimension_numbers = #stablehlo.conv<", layout, ">, window_strides = ", Array(conv.strides),
          ", padding = ", Matrix(conv.pads, 2), ", lhs_dilation = ", Array(conv.input_dilations),
          ", rhs_dilation = ", Array(conv.filter_dilations), ", feature_group_count = ", conv.feature_groups,
          " : i64, batch_group_count = ", conv.batch_groups, " : i64, ", site.emit.Precision(x, filter)));
}

int64_t GroupsOf(const Shape& x, const Shape& filter) {
  Need(filter.num_elements() > 0, "its filter is empty");
  return x.back() / filter[filter.rank() - 2];
}

Value Conv(const Site& site) {
  const Shape& filter = site[1].shape;
  const PlacedWindow window(site.As<op::Conv>().window, site[0].shape, site.result().shape, Spatial(filter));
  return Convolve(site, site[0], site[1],
                  {kForward, window.strides, window.pads, Ints(window.rank(), 1), window.dilations,
                   GroupsOf(site[0].shape, filter)});
}

Value ConvInputGrad(const Site& site) {
  Emitter& emit = site.emit;
  site.ConstantInts(0);
  const Shape& x = site.result().shape;
  const Shape& filter = site[1].shape;
  const PlacedWindow window(site.As<op::ConvInputGrad>().window, x, site[2].shape, Spatial(filter));
  const int64_t groups = GroupsOf(x, filter);
  // Within each group, inputs and outputs change places.
  const int64_t outputs = filter.back() / groups;
  const Value grouped =
      emit.Reshape(site[1], {SizeOf(filter, 0, window.rank()), x.back() / groups, groups, outputs});
  Shape swapped(window.sizes);
  swapped.push_back(outputs);
  swapped.push_back(x.back());
  const Value backward =
      emit.Reverse(emit.Reshape(emit.Transpose(grouped, {0, 3, 2, 1}), swapped), Sequence(0, window.rank()));
  return Convolve(
      site, site[2], backward,
      {kForward, Ints(window.rank(), 1), window.ReversePads(), window.strides, window.dilations, groups});
}

Value ConvFilterGrad(const Site& site) {
  site.ConstantInts(1);
  const Shape& filter = site.result().shape;
  const PlacedWindow window(site.As<op::ConvFilterGrad>().window, site[0].shape, site[2].shape,
                            Spatial(filter));
  return Convolve(site, site[0], site[2],
                  {"[f, *, b]x[i, *, o]->[*, b, f]", window.dilations, window.pads, Ints(window.rank(), 1),
                   window.strides, 1, GroupsOf(site[0].shape, filter)});
}

// A window's reduction ignores an end that it does not reach, so it needs no negative padding.
Ints PoolPads(const PlacedWindow& window) {
  Ints pads = WholeImage(window.pads, 0, 2);
  for (int64_t& pad : pads) pad = std::max<int64_t>(pad, 0);
  return pads;
}

Value Pooled(Emitter& emit, std::string_view op, const Value& x, const PlacedWindow& window) {
  return emit.ReduceWindow(op, x, WholeImage(window.sizes, 1), WholeImage(window.strides, 1),
                           PoolPads(window));
}

// y over the number of x's pixels in each window.
Value Averaged(Emitter& emit, const Value& y, const Shape& x, const PlacedWindow& window) {
  const Shape image(WholeImage({x.begin() + 1, x.end() - 1}, 1));
  const Value counts = Pooled(emit, "add", emit.Fill(1, {y.dtype, image}), window);
  return emit.Map("divide", {y, emit.Broadcast(counts, y.shape)});
}

Value Pool(const Site& site) {
  Emitter& emit = site.emit;
  const Value& x = site[0];
  const PoolWindow& pool = site.As<op::Pool>().pool;
  const PlacedWindow window(pool.window, x.shape, site.result().shape, pool.sizes);
  if (site.As<op::Pool>().kind == PoolKind::kAverage)
    return Averaged(emit, Pooled(emit, "add", x, window), x.shape, window);
  if (x.dtype != DType::kFloat32) return Pooled(emit, "maximum", x, window);
  // As in TensorFlow, a maximum passes over NaN, and is never below the lowest finite value.
  const Value lowest = emit.Like(x, std::numeric_limits<float>::lowest());
  return Pooled(emit, "maximum", emit.Select(emit.Compare("GT", x, lowest), x, lowest), window);
}

Value AvgPoolGrad(const Site& site) {
  Emitter& emit = site.emit;
  site.ConstantInts(0);
  const Shape& x = site.result().shape;
  const PoolWindow& pool = site.As<op::AvgPoolGrad>().pool;
  const PlacedWindow window(pool.window, x, site[1].shape, pool.sizes);
  const Ints pads = WholeImage(window.ReversePads(), 0, 2);
  Ints low, high, gaps = WholeImage(window.strides, 1);
  for (int i = 0; i < x.rank(); ++i) {
    low.push_back(pads[2 * i]);
    high.push_back(pads[2 * i + 1]);
    --gaps[i];
  }
  const Value shares = Averaged(emit, site[1], x, window);
  const Value spread = emit.Pad(shares, emit.Neutral("add", shares.dtype), low, high, gaps);
  return emit.ReduceWindow("add", spread, WholeImage(window.sizes, 1), Ints(x.rank(), 1), Ints(2 * x.rank()));
}

Value MaxPoolGrad(const Site& site) {
  Emitter& emit = site.emit;
  const Value& x = site[0];
  const PoolWindow& pool = site.As<op::MaxPoolGrad>().pool;
  const PlacedWindow window(pool.window, x.shape, site[1].shape, pool.sizes);
  const TensorType element{x.dtype, {}};
  const std::string keeps_first = emit.Region(
      {element, element}, [&](const Values& args) { return Values{emit.Compare("GE", args[0], args[1])}; });
  return emit.Op("select_and_scatter", {x, site[1], emit.Neutral("add", x.dtype)}, x.type(),
                 Cat("window_dimensions = ", Array(WholeImage(window.sizes, 1)), ", window_strides = ",
                     Array(WholeImage(window.strides, 1)), ", padding = ", Matrix(PoolPads(window), 2)),
                 {keeps_first, emit.Combiner("add", x.dtype)});
}

}  // namespace

void AddNetworkRules(Rules& rules) {
  rules.Add(OpId::kConv, Conv, DType::kFloat32);
  rules.Add(OpId::kConvInputGrad, ConvInputGrad, DType::kFloat32, {0});
  rules.Add(OpId::kConvFilterGrad, ConvFilterGrad, DType::kFloat32, {1});
  // A TPU has no windows on 64-bit integers.
  rules.Add(OpId::kPool, Pool,
            DType::kInt8 | DType::kInt16 | DType::kInt32 | DType::kUInt8 | DType::kUInt16 | DType::kUInt32 |
                DType::kFloat32);
  rules.Add(OpId::kAvgPoolGrad, AvgPoolGrad, kIndices, {0});
  rules.Add(OpId::kMaxPoolGrad, MaxPoolGrad, DType::kFloat32);
}

}  // namespace runnel::tpu
