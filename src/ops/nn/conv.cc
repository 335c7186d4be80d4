// The core ops Conv, ConvInputGrad and ConvFilterGrad. Each one's gradients are the other two.
#include <algorithm>
#include <cmath>

#include "graph/define.h"
#include "ops/math/map_elements.h"
#include "ops/nn/loops.h"
#include "ops/nn/register.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

constexpr DTypeSet kConvTypes = kFloating | DType::kInt32;
constexpr double kNanosecondsPerProduct = 0.15;
constexpr double kNanosecondsPerTap = 8;

// The elements as the type to compute in, so that integers wrap around.
template <class T>
const auto* Elements(const Tensor& tensor) {
  return reinterpret_cast<const decltype(Wrapping(T{}))*>(tensor.data<T>());
}
template <class T>
auto* MutableElements(Tensor& tensor) {
  return reinterpret_cast<decltype(Wrapping(T{}))*>(tensor.mutable_data<T>());
}

// How one tap of a filter, a matrix of [group_inputs, groups * group_outputs], maps a pixel's channels.
struct Channels {
  Channels(const Shape& x, const Shape& filter)
      : group_inputs(filter[filter.rank() - 2]),
        groups(x.back() / group_inputs),
        group_outputs(filter.back() / groups) {}

  int64_t inputs() const { return groups * group_inputs; }
  int64_t outputs() const { return groups * group_outputs; }
  int64_t tap_size() const { return group_inputs * outputs(); }
  bool is_depthwise() const { return group_inputs == 1 && group_outputs == 1; }

  int64_t group_inputs;
  int64_t groups;
  int64_t group_outputs;
};

template <class T>
void AddTap(const Channels& channels, const T* x, const T* tap, T* y) {
  const int64_t pitch = channels.outputs();
  if (channels.is_depthwise()) return ForEachLane(pitch, [=](int64_t c) { y[c] += x[c] * tap[c]; });
  const int64_t rows = channels.group_inputs, columns = channels.group_outputs;
  for (int64_t group = 0; group < channels.groups; ++group, x += rows, tap += columns, y += columns) {
    int64_t row = 0;
    // Four rows at a time, so that y is loaded and stored less often.
    for (; row + 4 <= rows; row += 4) {
      const T x0 = x[row], x1 = x[row + 1], x2 = x[row + 2], x3 = x[row + 3];
      const T *w0 = tap + row * pitch, *w1 = w0 + pitch, *w2 = w1 + pitch, *w3 = w2 + pitch;
      ForEachLane(columns, [=](int64_t c) { y[c] += (x0 * w0[c] + x1 * w1[c]) + (x2 * w2[c] + x3 * w3[c]); });
    }
    for (; row < rows; ++row) {
      const T factor = x[row];
      const T* weights = tap + row * pitch;
      ForEachLane(columns, [=](int64_t c) { y[c] += factor * weights[c]; });
    }
  }
}

// Adds one pair of pixels' share to one row of a tap's gradient.
template <class T>
void AddTapRowGrad(const Channels& channels, int64_t row, const T* x, const T* dy, T* sums) {
  if (channels.is_depthwise()) {
    return ForEachLane(channels.groups, [=](int64_t c) { sums[c] += x[c] * dy[c]; });
  }
  const int64_t columns = channels.group_outputs;
  for (int64_t group = 0; group < channels.groups; ++group, dy += columns, sums += columns) {
    const T factor = x[group * channels.group_inputs + row];
    ForEachLane(columns, [=](int64_t c) { sums[c] += factor * dy[c]; });
  }
}

// Adds to each pixel of `to` the products of the filter with the pixels of `from` that `sources` visits.
absl::Status Correlate(Context& context, const Sweep& sweep, decltype(&Sweep::ForEachInput) sources,
                       const Channels& channels, const Tensor& from, const Tensor& filter, Tensor& to) {
  const double tap_cost =
      kNanosecondsPerTap + kNanosecondsPerProduct * static_cast<double>(channels.tap_size());
  return Dispatch<kConvTypes>(from.dtype(), [&]<class T>() {
    return ParallelEach(context, to.size() / channels.outputs(), sweep.reach() * tap_cost,
                        [&](int64_t pixel) {
                          auto* sums = MutableElements<T>(to) + pixel * channels.outputs();
                          (sweep.*sources)(pixel, [&](int64_t source, int64_t tap) {
                            AddTap(channels, Elements<T>(from) + source * channels.inputs(),
                                   Elements<T>(filter) + tap * channels.tap_size(), sums);
                          });
                        });
  });
}

// Transposes each group of each tap, which gives the filter that maps outputs back to inputs.
absl::StatusOr<Tensor> TransposeTaps(Context& context, const Channels& channels, const Tensor& filter) {
  ASSIGN_OR_RETURN(Tensor transposed, context.Allocate(filter.dtype(), filter.shape()));
  RETURN_IF_ERROR(Dispatch<kConvTypes>(filter.dtype(), [&]<class T>() {
    T* to = transposed.mutable_data<T>();
    for (int64_t tap = 0; tap < filter.size(); tap += channels.tap_size()) {
      for (int64_t column = 0; column < channels.group_outputs; ++column) {
        for (int64_t group = 0; group < channels.groups; ++group) {
          const T* from = filter.data<T>() + tap + group * channels.group_outputs + column;
          for (int64_t row = 0; row < channels.group_inputs; ++row) *to++ = from[row * channels.outputs()];
        }
      }
    }
  }));
  return transposed;
}

// Zeroes a sum of products, and says whether it has any to add.
bool StartSum(Tensor& sum, const Tensor& a, const Tensor& b) {
  std::fill_n(sum.mutable_bytes().data(), sum.bytes().size(), std::byte{0});
  return sum.size() > 0 && a.size() > 0 && b.size() > 0;
}

// Sweeps leave out the padding. Its zeros are terms all the same, which shows when their other factor is not
// finite.
bool PaddingMatters(const Tensor& factors) {
  bool is_finite = true;
  if (!kFloating.contains(factors.dtype())) return false;
  Dispatch<kFloating>(factors.dtype(), [&]<class T>() {
    for (const T factor : factors.values<T>()) is_finite &= std::isfinite(factor);
  }).IgnoreError();
  return !is_finite;
}

// Calls `visit` on each number below `count` that `list` leaves out. That must give its own in increasing
// order.
void ForEachOther(int64_t count, FunctionRef<void(FunctionRef<void(int64_t)>)> list,
                  FunctionRef<void(int64_t)> visit) {
  int64_t next = 0;
  const auto visit_until = [&](int64_t listed) {
    for (; next < listed; ++next) visit(next);
    ++next;
  };
  list(visit_until);
  visit_until(count);
}

class Convolution {
 public:
  // `first` and `second` are the positions of the two inputs that are multiplied.
  Convolution(NodeSpec& node, const Window& window, int first, int second) : window_(Validated(window)) {
    node.Output(node.Expect(first, kConvTypes));
    node.ExpectSame(second, first);
  }

 protected:
  int rank() const { return static_cast<int>(window_.strides.size()) + 2; }
  const Window& window() const { return window_; }
  std::span<const int64_t> SizesOf(const Shape& filter) const { return filter.dims().first(rank() - 2); }

  absl::StatusOr<Shape> OutputShape(const Shape& x, const Shape& any_filter) const {
    ASSIGN_OR_RETURN(const Shape filter, WithRank(any_filter, rank(), "the filter"));
    ASSIGN_OR_RETURN(Shape output, WindowedShape(x, SizesOf(filter), window_, filter.back()));
    const int64_t channels = DimOrUnknown(x, -1), group_inputs = filter[rank() - 2];
    if (group_inputs == 0) return Invalid("the filter ", filter, " has no input channels");
    if (!Known(channels) || !Known(group_inputs)) return output;
    if (channels == 0 || channels % group_inputs != 0) {
      return Invalid("the input has ", channels, " channels, which is not a multiple of the filter's ",
                     group_inputs, "; the input is ", x, ", the filter is ", filter);
    }
    const int64_t groups = channels / group_inputs;
    if (Known(filter.back()) && filter.back() % groups != 0) {
      return Invalid("the filter's ", filter.back(), " outputs cannot be shared among ", groups,
                     " groups; the input is ", x, ", the filter is ", filter);
    }
    return output;
  }

  absl::Status CheckShapes(const Shape& x, const Shape& filter, const Shape& dy) const {
    ASSIGN_OR_RETURN(const Shape y, OutputShape(x, filter));
    return CheckCotangent(dy, y);
  }

 private:
  Window window_;
};

struct ConvOp : Convolution {
  static ConvOp Parse(NodeSpec& node) { return {{node, node.As<op::Conv>().window, 0, 1}}; }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& filter) const { return OutputShape(x, filter); }

  absl::Status Run(Context& context, const Tensor& x, const Tensor& filter, Tensor& y) const {
    if (!StartSum(y, x, filter)) return absl::OkStatus();
    const Sweep sweep(x.shape(), y.shape(), SizesOf(filter.shape()), window());
    const Channels channels(x.shape(), filter.shape());
    RETURN_IF_ERROR(Correlate(context, sweep, &Sweep::ForEachInput, channels, x, filter, y));
    if (!PaddingMatters(filter)) return absl::OkStatus();
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      const std::vector<T> zeros(channels.inputs());
      const double cost = kNanosecondsPerProduct * static_cast<double>(filter.size());
      return ParallelEach(context, y.size() / channels.outputs(), cost, [&](int64_t pixel) {
        ForEachOther(
            filter.size() / channels.tap_size(),
            [&](auto skip) { sweep.ForEachInput(pixel, [&](int64_t /*input*/, int64_t tap) { skip(tap); }); },
            [&](int64_t tap) {
              AddTap(channels, zeros.data(), filter.data<T>() + tap * channels.tap_size(),
                     y.mutable_data<T>() + pixel * channels.outputs());
            });
      });
    });
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0), filter = backward.input(1), dy = backward.cotangent();
    if (backward.wants(0)) backward.Add(0, ConvInputGrad(ShapeOf(x), filter, dy, window()));
    if (backward.wants(1)) backward.Add(1, ConvFilterGrad(x, ShapeOf(filter), dy, window()));
  }
};

struct ConvInputGradOp : Convolution {
  static ConvInputGradOp Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    return {{node, node.As<op::ConvInputGrad>().window, 1, 2}};
  }

  absl::StatusOr<Shape> Infer(const Operand& x_shape, const Shape& filter, const Shape& dy) const {
    ASSIGN_OR_RETURN(Shape x, x_shape.AsShape());
    RETURN_IF_ERROR(CheckShapes(x, filter, dy));
    ASSIGN_OR_RETURN(x, WithRank(x, rank(), "the input"));
    x[0] = MergeDims(x[0], DimOrUnknown(dy, 0));
    return x;
  }

  absl::Status Run(Context& context, const Tensor& /*x_shape*/, const Tensor& filter, const Tensor& dy,
                   Tensor& dx) const {
    if (!StartSum(dx, filter, dy)) return absl::OkStatus();
    Channels channels(dx.shape(), filter.shape());
    ASSIGN_OR_RETURN(const Tensor transposed, TransposeTaps(context, channels, filter));
    std::swap(channels.group_inputs, channels.group_outputs);
    const Sweep sweep(dx.shape(), dy.shape(), SizesOf(filter.shape()), window());
    return Correlate(context, sweep, &Sweep::ForEachOutput, channels, dy, transposed, dx);
  }

  void Grad(Backward& backward) const {
    const Value filter = backward.input(1), dy = backward.input(2), ddx = backward.cotangent();
    if (backward.wants(1)) backward.Add(1, ConvFilterGrad(ddx, ShapeOf(filter), dy, window()));
    if (backward.wants(2)) backward.Add(2, Conv(ddx, filter, window()));
  }
};

struct ConvFilterGradOp : Convolution {
  static ConvFilterGradOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {{node, node.As<op::ConvFilterGrad>().window, 0, 2}};
  }

  absl::StatusOr<Shape> Infer(const Shape& x, const Operand& filter_shape, const Shape& dy) const {
    ASSIGN_OR_RETURN(const Shape filter, filter_shape.AsShape());
    RETURN_IF_ERROR(CheckShapes(x, filter, dy));
    return WithRank(filter, rank(), "the filter");
  }

  absl::Status Run(Context& context, const Tensor& x, const Tensor& /*filter_shape*/, const Tensor& dy,
                   Tensor& dfilter) const {
    if (!StartSum(dfilter, x, dy)) return absl::OkStatus();
    const Channels channels(x.shape(), dfilter.shape());
    const Sweep sweep(x.shape(), dy.shape(), SizesOf(dfilter.shape()), window());
    const int64_t outputs = channels.outputs();
    const double row_cost = static_cast<double>(dy.size()) *
                            (kNanosecondsPerProduct + kNanosecondsPerTap / static_cast<double>(outputs));
    const bool padding_matters = PaddingMatters(dy);
    return Dispatch<kConvTypes>(x.dtype(), [&]<class T>() {
      const std::vector<decltype(Wrapping(T{}))> zeros(channels.inputs());
      return ParallelEach(context, dfilter.size() / outputs, row_cost, [&](int64_t row) {
        auto* sums = MutableElements<T>(dfilter) + row * outputs;
        const int64_t tap_row = row % channels.group_inputs;
        const int64_t tap = row / channels.group_inputs;
        const auto add = [&](const auto* pixel, int64_t output) {
          AddTapRowGrad(channels, tap_row, pixel, Elements<T>(dy) + output * outputs, sums);
        };
        sweep.ForEachPair(tap, [&](int64_t input, int64_t output) {
          add(Elements<T>(x) + input * channels.inputs(), output);
        });
        if (!padding_matters) return;
        ForEachOther(
            dy.size() / outputs,
            [&](auto skip) {
              sweep.ForEachPair(tap, [&](int64_t /*input*/, int64_t output) { skip(output); });
            },
            [&](int64_t output) { add(zeros.data(), output); });
      });
    });
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0), dy = backward.input(2), ddfilter = backward.cotangent();
    if (backward.wants(0)) backward.Add(0, ConvInputGrad(ShapeOf(x), ddfilter, dy, window()));
    if (backward.wants(2)) backward.Add(2, Conv(x, ddfilter, window()));
  }
};

}  // namespace

void RegisterConvKernels(OpRegistry& ops) {
  ops.Core<ConvOp>(OpId::kConv);
  ops.Core<ConvInputGradOp>(OpId::kConvInputGrad);
  ops.Core<ConvFilterGradOp>(OpId::kConvFilterGrad);
}

}  // namespace runnel
