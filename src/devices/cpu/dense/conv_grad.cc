// The transposed convolution and the filter's gradient, for one group, as products over padded images.
#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/status.h"
#include "devices/cpu/dense/conv.h"
#include "devices/cpu/dense/epilogue_plan.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/dense/window.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/transpose_tile.h"

namespace runnel::cpu::dense {
namespace {

// The shape that a tensor lists, or none that any window fits.
Shape ListedShape(const Tensor& sizes) {
  if (sizes.rank() != 1 || sizes.size() > 5) return {};
  const Dims dims = IntsOf(sizes);
  const bool positive = std::all_of(dims.begin(), dims.end(), [](int64_t size) { return size > 0; });
  return positive ? Shape(std::span<const int64_t>(dims)) : Shape();
}

// Also false when the elements' sum overflows.
bool IsFinite(const Tensor& x) {
  float sum = 0;
  if (x.size() > 0) ReduceEachRow({Combiner::kSum, x.data<float>(), 1, x.size(), x.size(), 1}, &sum);
  return std::isfinite(sum);
}

// The forward convolution, when it has one group and gives `dy`.
std::optional<Sweep> ForwardSweep(const SlidingWindow& window, const Shape& image, const Shape& filter,
                                  const Shape& dy) {
  const int rank = window.rank();
  if (filter.rank() != rank + 2 || filter.num_elements() <= 0) return std::nullopt;
  const std::optional<Sweep> sweep = window.Over(image, filter.dims().first(rank));
  const bool fits = sweep && sweep->channels == filter[rank] && sweep->OutputShape(filter.back()) == dy;
  return fits ? sweep : std::nullopt;
}

// Along an axis, the inputs whose padded positions are equal modulo the stride meet the same taps. Each such
// phase is a convolution of dy with those taps alone, so no product is spent on the zeros between strides.
class Phases {
 public:
  explicit Phases(const Sweep& sweep) : sweep_(sweep) {}

  int64_t count() const { return sweep_.depth().stride * sweep_.height().stride * sweep_.width().stride; }
  int64_t Along(int64_t phase, int axis) const { return Digit(phase, axis, &Axis::stride); }
  int64_t TapAlong(int64_t tap, int axis) const { return Digit(tap, axis, &Axis::taps); }

  // The taps of each phase, numbered as in the filter.
  std::vector<std::vector<int64_t>> Taps() const {
    std::vector<std::vector<int64_t>> taps(count());
    for (int64_t tap = 0; tap < sweep_.taps(); ++tap) {
      int64_t phase = 0;
      for (int i = 0; i < 3; ++i) {
        const Axis& axis = sweep_.axes[i];
        phase = phase * axis.stride + TapAlong(tap, i) * axis.dilation % axis.stride;
      }
      taps[phase].push_back(tap);
    }
    return taps;
  }

  // Pads dy so that every tap of every input lies within it.
  Sweep Padding(int64_t outputs) const {
    Sweep padding{.batch = sweep_.batch, .channels = outputs};
    for (int i = 0; i < 3; ++i) {
      const Axis& axis = sweep_.axes[i];
      const int64_t before =
          std::max<int64_t>((axis.span() - 1) / axis.stride - axis.before / axis.stride, 0);
      const int64_t last = (axis.input - 1 + axis.before) / axis.stride;
      padding.axes[i] = {.input = axis.output, .output = before + last + 1, .before = before};
    }
    return padding;
  }

 private:
  int64_t Digit(int64_t number, int axis, int64_t Axis::*base) const {
    for (int inner = 2; inner > axis; --inner) number /= sweep_.axes[inner].*base;
    return number % sweep_.axes[axis].*base;
  }

  const Sweep& sweep_;
};

class TransposedConv final : public FastPath {
 public:
  // The inputs are the result's shape, the cotangent, and then those of the filter and the epilogue.
  TransposedConv(const Window& window, EpiloguePlan epilogue, Weights filter)
      : window_(window),
        epilogue_(std::move(epilogue)),
        filter_(std::move(filter)),
        is_finite_(filter_.is_constant() && IsFinite(filter_.source({}))) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor &filter = filter_.source(inputs), &dy = inputs[1];
    const Shape shape = ListedShape(inputs[0]);
    const std::optional<Sweep> sweep = ForwardSweep(window_, shape, filter.shape(), dy.shape());
    // There is a phase for each remainder of the stride, and most of a huge stride's would be empty.
    const auto strides_far = [](const Axis& axis) { return axis.stride > 32; };
    if (!sweep || std::any_of(sweep->axes.begin(), sweep->axes.end(), strides_far)) return absl::OkStatus();
    // The zeros that pad dy are no terms of the graph's, and an infinite weight would make them NaN.
    if (!is_finite_ && !IsFinite(filter)) return absl::OkStatus();
    std::optional<Epilogue> epilogue = epilogue_.Bind(inputs, sweep->channels);
    if (!epilogue) return absl::OkStatus();
    RETURN_IF_ERROR(
        epilogue_.Prepare(context, inputs, shape, filter.size() / sweep->channels, output, *epilogue));
    if (!output.has_value()) return absl::OkStatus();
    float* const out = output.mutable_data<float>();
    return IsPlainConvolution(*sweep) ? ComputeFlipped(context, *sweep, filter, dy, *epilogue, out)
                                      : Compute(context, *sweep, filter, dy, *epilogue, out);
  }

 private:
  using PhaseTaps = std::vector<std::vector<int64_t>>;

  // It follows from the window and the filter alone, so a constant filter is always packed in one way.
  static bool IsPlainConvolution(const Sweep& sweep) {
    const auto fits = [](const Axis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.before < axis.taps;
    };
    return sweep.rank == 2 && fits(sweep.height()) && fits(sweep.width());
  }

  // With a stride of 1, it is the convolution of dy with the filter's taps reversed and each transposed.
  absl::Status ComputeFlipped(Context& context, const Sweep& forward, const Tensor& filter, const Tensor& dy,
                              const Epilogue& epilogue, float* out) const {
    const int64_t outputs = dy.shape().back(), channels = forward.channels, taps = forward.taps();
    Tensor holder;
    ASSIGN_OR_RETURN(const float* flipped,
                     filter_.Packed(context, Weights::kFlippedForm, filter.size(), holder, [&](float* to) {
                       for (int64_t tap = 0; tap < taps; ++tap) {
                         TransposeTile(filter.data<float>() + tap * channels * outputs, outputs, channels,
                                       outputs, to + (taps - 1 - tap) * channels * outputs, channels);
                       }
                       return absl::OkStatus();
                     }));
    Sweep backward = forward;
    backward.channels = outputs;
    for (Axis& axis : backward.axes) {
      std::swap(axis.input, axis.output);
      axis.before = axis.taps - 1 - axis.before;
    }
    return Convolve(
        context,
        {&filter_, Matrix::RowMajor(flipped, taps * outputs, channels), backward, 1, channels, epilogue}, dy,
        out);
  }

  // Each phase is a matrix with the transposes of its taps one below the other. A row of zeros follows.
  absl::Status Pack(const Context& context, const Tensor& filter, const Panels& one_tap,
                    const PhaseTaps& phases, float* packed) const {
    const int64_t outputs = one_tap.depth, channels = one_tap.columns;
    std::fill_n(packed + filter.size() / outputs / channels * one_tap.size(), one_tap.size() / outputs, 0.0F);
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(filter.size()));
    return RunTasks(context, threads, one_tap.count, [&](int64_t panel) {
      const int64_t column = panel * one_tap.width;
      const float* scale = filter_.scale() ? filter_.scale() + column : nullptr;
      float* matrix = packed;
      for (const std::vector<int64_t>& taps : phases) {
        float* to = matrix + one_tap.OffsetOf(panel) * std::ssize(taps);
        for (const int64_t tap : taps) {
          const Matrix weights =
              Matrix::RowMajor(filter.data<float>() + tap * channels * outputs, channels, outputs);
          one_tap.tiles->pack(weights.Transposed().Columns(column, one_tap.WidthOf(panel)), scale, to);
          to += outputs * one_tap.StrideOf(panel);
        }
        matrix += one_tap.size() * std::ssize(taps);
      }
    });
  }

  absl::Status Compute(Context& context, const Sweep& sweep, const Tensor& filter, const Tensor& dy,
                       const Epilogue& epilogue, float* out) const {
    const int64_t outputs = dy.shape().back(), channels = sweep.channels;
    const Phases phases(sweep);
    const PhaseTaps taps = phases.Taps();
    const Panels one_tap = Panels::Layout(outputs, channels);
    const int64_t weights_size = sweep.taps() * one_tap.size();
    Tensor holder;
    ASSIGN_OR_RETURN(const float* packed,
                     filter_.Packed(context, 0, weights_size + one_tap.size() / outputs, holder,
                                    [&](float* to) { return Pack(context, filter, one_tap, taps, to); }));
    const float* const zeros = packed + weights_size;
    const Sweep padding = phases.Padding(outputs);
    ASSIGN_OR_RETURN(const PaddedImages padded, PaddedImages::Of(context, padding, dy));
    const Dims out_strides = RowMajorStrides(
        {sweep.batch, sweep.depth().input, sweep.height().input, sweep.width().input, channels});

    for (int64_t phase = 0; phase < phases.count(); ++phase) {
      const int64_t tap_count = std::ssize(taps[phase]);
      std::vector<int64_t> offsets(tap_count);
      Product product{.a = padded.values.data<float>(),
                      .a_rows = {sweep.batch, padded.strides[0]},
                      .runs = {.length = outputs, .offsets = offsets.data(), .count = tap_count},
                      .b = one_tap,
                      .out_rows = {sweep.batch, out_strides[0]}};
      product.b.data = std::exchange(packed, packed + tap_count * one_tap.size());
      product.b.depth = tap_count * outputs;
      int64_t start = 0;
      for (int i = 0; i < 3; ++i) {
        const Axis& axis = sweep.axes[i];
        // The first input of this phase, and how many there are, a stride apart.
        const int64_t first =
            (phases.Along(phase, i) - axis.before % axis.stride + axis.stride) % axis.stride;
        const int64_t count = std::max<int64_t>(CeilDiv(axis.input - first, axis.stride), 0);
        product.a_rows.Append(count, padded.strides[i + 1]);
        product.out_rows.Append(count, axis.stride * out_strides[i + 1]);
        start += first * out_strides[i + 1];
        for (int64_t run = 0; run < tap_count; ++run) {
          // Through this tap, the first input feeds the output `reach / stride`; the division is exact.
          const int64_t reach = first + axis.before - phases.TapAlong(taps[phase][run], i) * axis.dilation;
          offsets[run] += (reach / axis.stride + padding.axes[i].before) * padded.strides[i + 1];
        }
      }
      if (product.out_rows.size() == 0) continue;
      if (tap_count == 0) {
        // The epilogue still applies to the inputs that no window reads.
        product.a = product.b.data = zeros;
        product.a_rows = {product.out_rows.size(), 0};
        product.runs = {.length = product.b.depth = 1};
      }
      product.out = out + start;
      product.epilogue = epilogue.At(0, start);
      RETURN_IF_ERROR(Multiply(context, product));
    }
    return absl::OkStatus();
  }

  SlidingWindow window_;
  EpiloguePlan epilogue_;
  Weights filter_;
  bool is_finite_;  // Known of a constant filter.
};

// A row for each tap and input channel, which runs over the pixels, times dy.
class FilterGrad final : public FastPath {
 public:
  // The inputs are the node's own.
  explicit FilterGrad(const Window& window) : window_(window) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor &images = inputs[0], &dy = inputs[2];
    const Shape shape = ListedShape(inputs[1]);
    const std::optional<Sweep> sweep = ForwardSweep(window_, images.shape(), shape, dy.shape());
    if (!sweep) return absl::OkStatus();
    const int64_t outputs = shape.back();
    ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, shape));
    ASSIGN_OR_RETURN(const PaddedImages padded, PaddedImages::Of(context, *sweep, images));

    Sweep lines = *sweep;
    lines.axes[2].output = 1;
    const std::vector<int64_t> offsets = padded.Windows(lines).Offsets();
    Grid rows = padded.Taps(*sweep);
    rows.Append(sweep->channels, 1);
    Product product{.a = padded.values.data<float>(),
                    .a_rows = rows,
                    .runs = {sweep->width().output, sweep->width().stride * sweep->channels, offsets.data(),
                             std::ssize(offsets)},
                    .out = output.mutable_data<float>(),
                    .out_rows = {rows.size(), outputs}};
    const Matrix right = Matrix::RowMajor(dy.data<float>(), sweep->pixels(), outputs);
    if (output.size() <= kSmallFilter && product.runs.count >= kParts)
      return InParts(context, product, right);
    ASSIGN_OR_RETURN(const PackedMatrix packed, PackedMatrix::Pack(context, right));
    product.b = packed.panels();
    return Multiply(context, product);
  }

 private:
  static constexpr int64_t kSmallFilter = 32 << 10;  // In floats.
  static constexpr int64_t kParts = 16;  // Whatever the number of threads, so that the sums are the same.

  // A small filter has too few rows to share out, so the lines of the images are, and their products are
  // added.
  static absl::Status InParts(Context& context, const Product& whole, const Matrix& dy) {
    const int64_t rows = whole.a_rows.size(), size = rows * dy.columns;
    const int64_t lines = whole.runs.count, length = whole.runs.length;
    ASSIGN_OR_RETURN(Tensor storage, context.Allocate(DType::kFloat32, {kParts, size}));
    float* const parts = storage.mutable_data<float>();
    const auto run = [&](int64_t index, Scratch scratch) {
      const int64_t first = PartStart(lines, kParts, index);
      Product part = whole;
      part.runs.offsets += first;
      part.runs.count = PartStart(lines, kParts, index + 1) - first;
      part.b = Panels::ViewOrPack(dy.Rows(first * length, part.runs.depth()), rows, scratch.memory);
      part.out = parts + index * size;
      Multiply(part);
    };
    const int threads = ThreadsFor(context, 2.0 * static_cast<double>(size) * static_cast<double>(dy.rows));
    RETURN_IF_ERROR(RunTasks(context, threads, kParts,
                             Panels::Layout(CeilDiv(lines, kParts) * length, dy.columns).size(), run));
    ReduceEachColumn({Combiner::kSum, parts, kParts, size, size, 1}, whole.out);
    return absl::OkStatus();
  }

  SlidingWindow window_;
};

// Takes a gradient's node, unless the types tell that it has several groups.
bool TakeOneGroup(Fusion& fusion, int node, Edge image, Edge filter, std::string_view label) {
  const Shape& shape = fusion.shape(filter);
  if (!Compatible(DimOrUnknown(fusion.shape(image), -1), DimOrUnknown(shape, -2))) return false;
  fusion.Take(node);
  fusion.AddLabel(label);
  if (shape.rank() > 0)
    fusion.AddProducts(fusion.shape(fusion.node(node).inputs[2]), SizeOfAxes(shape, 0, shape.rank() - 1));
  return true;
}

}  // namespace

void ClaimConvInputGrad(Fusion fusion, WeightCache& cache, int node) {
  const std::vector<Edge>& inputs = fusion.node(node).inputs;
  const Window& window = fusion.node(node).As<op::ConvInputGrad>()->window;
  Edge output = {node, 0};
  if (!TakeOneGroup(fusion, node, output, inputs[1], "transposed_conv")) return;
  for (const int input : {0, 2}) fusion.AddInput(inputs[input]);
  EpiloguePlan epilogue = MatchEpilogue(fusion, output, {.weights = fusion.constant(inputs[1])});
  Weights filter = Weights::Match(fusion, cache, inputs[1], std::move(epilogue.weight_scale),
                                  Cat("phases of ", window.strides, window.dilations, window.pads));
  fusion.Commit(output, std::make_unique<TransposedConv>(window, std::move(epilogue), std::move(filter)));
}

void ClaimConvFilterGrad(Fusion fusion, int node) {
  const std::vector<Edge>& inputs = fusion.node(node).inputs;
  if (!TakeOneGroup(fusion, node, inputs[0], {node, 0}, "conv_filter_grad")) return;
  for (const Edge input : inputs) fusion.AddInput(input);
  fusion.Commit({node, 0}, std::make_unique<FilterGrad>(fusion.node(node).As<op::ConvFilterGrad>()->window));
}

}  // namespace runnel::cpu::dense
