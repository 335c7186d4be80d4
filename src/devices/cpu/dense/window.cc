#include "devices/cpu/dense/window.h"

#include <algorithm>
#include <bit>

#include "core/elements.h"
#include "core/status.h"

namespace runnel::cpu::dense {
namespace {

constexpr int64_t kMaxExtent = INT32_MAX;  // The attributes keep to it too, so no product of two overflows.

}  // namespace

Shape Sweep::OutputShape(int64_t outputs) const {
  Shape shape = {batch};
  for (int axis = 3 - rank; axis < 3; ++axis) shape.push_back(axes[axis].output);
  shape.push_back(outputs);
  return shape;
}

SlidingWindow::SlidingWindow(const Window& window)
    : strides_(window.strides), dilations_(window.dilations), pads_(window.pads), same_(window.same) {}

bool SlidingWindow::has_explicit_padding() const {
  return std::any_of(pads_.begin(), pads_.end(), [](int64_t pad) { return pad != 0; });
}

Edge SlidingWindow::AbsorbPad(Fusion& fusion, Edge image) {
  if (!fusion.IsPrivate(image, OpId::kPad)) return image;
  const Node& pad = fusion.node(image.node);
  const Tensor *paddings = fusion.constant(pad.inputs[1]), *value = fusion.constant(pad.inputs[2]);
  if (paddings == nullptr || value == nullptr || paddings->shape() != Shape{rank() + 2, 2} ||
      value->rank() != 0 || std::bit_cast<uint32_t>(*value->data<float>()) != 0) {
    return image;
  }
  const Dims sizes = IntsOf(*paddings);
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const bool spatial = i >= 2 && i < 2 + 2 * rank();
    if (sizes[i] < 0 || sizes[i] > (spatial ? kMaxExtent : 0)) return image;
  }
  std::copy(sizes.begin() + 2, sizes.end() - 2, zeros_.begin());
  fusion.Take(image.node);
  return pad.inputs[0];
}

std::optional<Sweep> SlidingWindow::Over(const Shape& image, std::span<const int64_t> taps) const {
  if (image.rank() != rank() + 2 || image.num_elements() <= 0) return std::nullopt;
  Sweep sweep{.rank = rank(), .batch = image[0], .channels = image.back()};
  double inputs = 1, padded_inputs = 1;
  for (size_t i = 0; i < strides_.size(); ++i) {
    Axis& axis = sweep.axes[3 - rank() + i];
    axis = {.input = image.dims()[i + 1], .taps = taps[i], .stride = strides_[i], .dilation = dilations_[i]};
    if (axis.taps < 1 || axis.taps > kMaxExtent || axis.input > kMaxExtent) return std::nullopt;
    const int64_t size = axis.input + zeros_[2 * i] + zeros_[2 * i + 1];
    if (same_) {
      axis.output = CeilDiv(size, axis.stride);
      axis.before = std::max<int64_t>((axis.output - 1) * axis.stride + axis.span() - size, 0) / 2;
    } else {
      const int64_t room = size + pads_[2 * i] + pads_[2 * i + 1] - axis.span();
      if (room < 0) return std::nullopt;
      axis.output = room / axis.stride + 1;
      axis.before = pads_[2 * i];
    }
    axis.before += zeros_[2 * i];
    inputs *= static_cast<double>(axis.input);
    padded_inputs *= static_cast<double>(axis.padded());
  }
  // Padding is written out, so a huge one would cost memory that the portable kernel does without.
  constexpr double kMaxGrowth = 32;
  return padded_inputs <= kMaxGrowth * inputs ? std::optional(sweep) : std::nullopt;
}

absl::StatusOr<PaddedImages> PaddedImages::Of(Context& context, const Sweep& sweep, const Tensor& images) {
  const Axis &depth = sweep.depth(), &height = sweep.height(), &width = sweep.width();
  const int64_t channels = sweep.channels, line = width.padded() * channels;
  const int64_t plane = height.padded() * line, size = sweep.batch * depth.padded() * plane;
  PaddedImages padded{images, {depth.padded() * plane, plane, line, channels}};
  if (size == images.size()) return padded;

  ASSIGN_OR_RETURN(padded.values, context.Allocate(DType::kFloat32, {size}));
  context.ParallelFor(size / line, 0.2 * static_cast<double>(line), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      float* to = padded.values.mutable_data<float>() + index * line;
      float* const line_end = to + line;
      const int64_t planes = index / height.padded(), image = planes / depth.padded();
      const int64_t z = planes % depth.padded() - depth.before, y = index % height.padded() - height.before;
      if (z >= 0 && z < depth.input && y >= 0 && y < height.input) {
        const int64_t length = width.input * channels;
        const float* from = images.data<float>() + ((image * depth.input + z) * height.input + y) * length;
        to = std::copy_n(from, length, std::fill_n(to, width.before * channels, 0.0F));
      }
      std::fill(to, line_end, 0.0F);
    }
  });
  return padded;
}

Grid PaddedImages::Windows(const Sweep& sweep) const {
  Grid grid(sweep.batch, strides[0]);
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = sweep.axes[i];
    if (axis.output > 1) grid.Append(axis.output, axis.stride * strides[i + 1]);
  }
  return grid;
}

Grid PaddedImages::Taps(const Sweep& sweep) const {
  Grid grid(1, 0);
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = sweep.axes[i];
    if (axis.taps > 1) grid.Append(axis.taps, axis.dilation * strides[i + 1]);
  }
  return grid;
}

std::vector<int64_t> PaddedImages::RunOffsets(Sweep sweep, int64_t groups) const {
  if (groups == 1 && sweep.width().dilation == 1) sweep.axes[2].taps = 1;
  return Taps(sweep).Offsets();
}

}  // namespace runnel::cpu::dense
