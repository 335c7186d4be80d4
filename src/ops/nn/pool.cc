// Pooling. Beside Pool there are three core ops with its attributes:
//   AvgPoolGrad(x_shape, dy)
//   MaxPoolGrad(x, dy)    Each window's cotangent goes to the first of its maxima; with three spatial axes,
//                         as in TensorFlow, to every element within 1e-5 of them.
//   MaxPoolArgmax(x)      The int64 position of the first maximum among all of x's elements.
#include <algorithm>
#include <array>
#include <limits>

#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/positions.h"
#include "ops/nn/register.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

class Pooling {
 public:
  Pooling(const PoolWindow& pool) : sizes_(pool.sizes), window_(Validated(pool.window)) {
    Require(sizes_.size() == window_.strides.size(), "sizes ", sizes_, " and strides ", window_.strides,
            " are for different ranks");
    RequireExtents(sizes_, 1, "window sizes");
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      Require(window_.dilations[axis] == 1, "a pooling window cannot be dilated");
      // This leaves no window without an input.
      Require(std::max(window_.pads[2 * axis], window_.pads[2 * axis + 1]) < sizes_[axis], "paddings ",
              window_.pads, " must be smaller than the window ", sizes_);
    }
  }

 protected:
  PoolWindow pool() const { return {sizes_, window_}; }
  Value Average(Value x) const { return Pool(PoolKind::kAverage, x, sizes_, window_); }
  Sweep SweepOf(const Tensor& x, const Tensor& y) const { return {x.shape(), y.shape(), sizes_, window_}; }

  absl::StatusOr<Shape> OutputShape(const Shape& x) const {
    ASSIGN_OR_RETURN(Shape y, WindowedShape(x, sizes_, window_, DimOrUnknown(x, -1)));
    if (x.num_elements() == 0 && y.num_elements() > 0) return Invalid("cannot pool the empty image ", x);
    return y;
  }

  absl::StatusOr<Shape> GradShape(const Shape& x, const Shape& dy) const {
    ASSIGN_OR_RETURN(const Shape y, OutputShape(x));
    RETURN_IF_ERROR(CheckCotangent(dy, y));
    return WithRank(x, y.rank(), "the input");
  }

  static double PixelCost(const Sweep& sweep, int64_t channels) {
    return sweep.reach() * (5 + 0.2 * static_cast<double>(channels));
  }

 private:
  std::vector<int64_t> sizes_;
  Window window_;
};

template <class T>
void MaxOfWindow(const Sweep& sweep, int64_t pixel, int64_t channels, const T* x, T* y) {
  std::fill_n(y, channels, std::numeric_limits<T>::lowest());
  sweep.ForEachInput(pixel, [=](int64_t source, int64_t /*tap*/) {
    const T* from = x + source * channels;
    ForEachLane(channels, [from, to = y](int64_t c) { to[c] = from[c] > to[c] ? from[c] : to[c]; });
  });
}

template <class T>
void AddScaled(const T* from, T factor, int64_t count, T* to) {
  ForEachLane(count, [=](int64_t c) { to[c] += from[c] * factor; });
}

template <class T>
void MeanOfWindow(const Sweep& sweep, int64_t pixel, int64_t channels, const T* x, T* y) {
  std::fill_n(y, channels, T{0});
  sweep.ForEachInput(
      pixel, [=](int64_t source, int64_t /*tap*/) { AddScaled(x + source * channels, T{1}, channels, y); });
  const auto count = static_cast<T>(sweep.CountInputs(pixel));
  ForEachLane(channels, [=](int64_t c) { y[c] /= count; });
}

// Calls found(channel, position in x) for the first maximum of each channel of one window.
template <class T, class Found>
void FindMaxima(const Sweep& sweep, int64_t pixel, int64_t channels, const T* x, const Found& found) {
  constexpr int64_t kBlock = 256;
  // As wide as a float, so that both selections fit one vector loop.
  std::array<int32_t, kBlock> winners;
  std::array<T, kBlock> maxima;
  absl::InlinedVector<int64_t, 32> sources;
  sweep.ForEachInput(pixel, [&](int64_t source, int64_t /*tap*/) { sources.push_back(source * channels); });
  for (int64_t first = 0; first < channels; first += kBlock) {
    const int64_t count = std::min(kBlock, channels - first);
    std::copy_n(x + sources[0] + first, count, maxima.data());
    std::fill_n(winners.data(), count, 0);
    for (int32_t rival = 1; rival < sources.size(); ++rival) {
      const T* values = x + sources[rival] + first;
      ForEachLane(count, [&](int64_t c) {
        const T value = values[c], best = maxima[c];
        winners[c] += (rival - winners[c]) & -static_cast<int32_t>(value > best);
        maxima[c] = value > best ? value : best;
      });
    }
    for (int64_t c = 0; c < count; ++c) found(first + c, sources[winners[c]] + first + c);
  }
}

// FindMaxima lists a window's inputs, outside the budget.
absl::Status CheckSearchable(const Sweep& sweep) {
  constexpr double kMaxInputs = 1 << 26;
  if (sweep.reach() <= kMaxInputs) return absl::OkStatus();
  return Exhausted("a pooling window of ", sweep.reach(), " pixels is too large to search");
}

struct PoolOp : Pooling {
  bool is_max;

  static PoolOp Parse(NodeSpec& node) {
    const auto& [kind, pool] = node.As<op::Pool>();
    const bool is_max = kind == PoolKind::kMax;
    node.Expect(0, is_max ? kReal : kFloating);
    return {{pool}, is_max};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const { return OutputShape(x); }

  absl::Status Run(Context& context, const Tensor& x, Tensor& y) const {
    if (y.size() == 0) return absl::OkStatus();
    const Sweep sweep = SweepOf(x, y);
    const int64_t channels = x.shape().back();
    return Dispatch<kReal>(x.dtype(), [&]<class T>() {
      auto* reduce = MaxOfWindow<T>;
      if constexpr (std::is_floating_point_v<T>) reduce = is_max ? reduce : MeanOfWindow<T>;
      return ParallelEach(context, y.size() / channels, PixelCost(sweep, channels), [&](int64_t pixel) {
        reduce(sweep, pixel, channels, x.data<T>(), y.mutable_data<T>() + pixel * channels);
      });
    });
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0), dy = backward.cotangent();
    backward.Add(0, is_max ? Apply(op::MaxPoolGrad{pool()}, {x, dy})
                           : Apply(op::AvgPoolGrad{pool()}, {ShapeOf(x), dy}));
  }
};

struct AvgPoolGrad : Pooling {
  static AvgPoolGrad Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    node.Output(node.Expect(1, kFloating));
    return {{node.As<op::AvgPoolGrad>().pool}};
  }
  absl::StatusOr<Shape> Infer(const Operand& x_shape, const Shape& dy) const {
    ASSIGN_OR_RETURN(const Shape x, x_shape.AsShape());
    return GradShape(x, dy);
  }

  absl::Status Run(Context& context, const Tensor& /*x_shape*/, const Tensor& dy, Tensor& dx) const {
    if (dx.size() == 0) return absl::OkStatus();
    const Sweep sweep = SweepOf(dx, dy);
    const int64_t channels = dx.shape().back();
    return Dispatch<kFloating>(dy.dtype(), [&]<class T>() {
      return ParallelEach(context, dx.size() / channels, PixelCost(sweep, channels), [&](int64_t pixel) {
        T* sums = dx.mutable_data<T>() + pixel * channels;
        std::fill_n(sums, channels, T{0});
        sweep.ForEachOutput(pixel, [&](int64_t output, int64_t /*tap*/) {
          AddScaled(dy.data<T>() + output * channels, 1 / static_cast<T>(sweep.CountInputs(output)), channels,
                    sums);
        });
      });
    });
  }

  void Grad(Backward& backward) const { backward.Add(1, Average(backward.cotangent())); }
};

struct MaxPoolGrad : Pooling {
  static constexpr float kTie = 1e-5F;

  static MaxPoolGrad Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    node.ExpectSame(1, 0);
    return {{node.As<op::MaxPoolGrad>().pool}};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& dy) const { return GradShape(x, dy); }

  absl::Status Run(Context& context, const Tensor& x, const Tensor& dy, Tensor& dx) const {
    if (dx.size() == 0) return absl::OkStatus();
    const Sweep sweep = SweepOf(x, dy);
    RETURN_IF_ERROR(CheckSearchable(sweep));
    const int64_t batch = x.dim(0), channels = x.shape().back();
    const int64_t image_size = x.size() / batch, windows = dy.size() / batch / channels;
    const double image_cost = 2 * static_cast<double>(windows) * PixelCost(sweep, channels);
    // Windows overlap, so one thread takes a whole image.
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      return ParallelEach(context, batch, image_cost, [&](int64_t image) {
        T* sums = dx.mutable_data<T>();
        std::fill_n(sums + image * image_size, image_size, T{0});
        for (int64_t pixel = image * windows; pixel < (image + 1) * windows; ++pixel) {
          if (pixel % 1024 == 0 && !context.CheckInterrupt().ok()) return;
          const T* shares = dy.data<T>() + pixel * channels;
          FindMaxima(sweep, pixel, channels, x.data<T>(), [&](int64_t channel, int64_t position) {
            if (x.rank() < 5) {
              sums[position] += shares[channel];
              return;
            }
            sweep.ForEachInput(pixel, [&](int64_t source, int64_t /*tap*/) {
              const int64_t rival = source * channels + channel;
              if (x.data<T>()[position] - x.data<T>()[rival] < kTie) sums[rival] += shares[channel];
            });
          });
        }
      });
    });
  }

  void Grad(Backward& backward) const {
    backward.Add(1, AtPositions(backward.cotangent(), Apply(op::MaxPoolArgmax{pool()}, {backward.input(0)})));
  }
};

struct MaxPoolArgmax : Pooling {
  static MaxPoolArgmax Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    node.Output(DType::kInt64);
    return {{node.As<op::MaxPoolArgmax>().pool}};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const { return OutputShape(x); }

  absl::Status Run(Context& context, const Tensor& x, Tensor& positions) const {
    if (positions.size() == 0) return absl::OkStatus();
    const Sweep sweep = SweepOf(x, positions);
    RETURN_IF_ERROR(CheckSearchable(sweep));
    const int64_t channels = x.shape().back();
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      return ParallelEach(context, positions.size() / channels, PixelCost(sweep, channels),
                          [&](int64_t pixel) {
                            int64_t* to = positions.mutable_data<int64_t>() + pixel * channels;
                            FindMaxima(sweep, pixel, channels, x.data<T>(),
                                       [=](int64_t channel, int64_t at) { to[channel] = at; });
                          });
    });
  }
};

}  // namespace

void RegisterPoolOps(OpRegistry& ops) {
  ops.Core<PoolOp>(OpId::kPool);
  ops.Core<AvgPoolGrad>(OpId::kAvgPoolGrad);
  ops.Core<MaxPoolGrad>(OpId::kMaxPoolGrad);
  ops.Core<MaxPoolArgmax>(OpId::kMaxPoolArgmax);
}

}  // namespace runnel
