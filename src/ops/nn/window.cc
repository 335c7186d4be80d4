#include "ops/nn/window.h"

#include <algorithm>
#include <limits>

#include "core/shapes.h"

namespace runnel {
namespace {

constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();
// Only an empty tensor can have an axis this long.
constexpr int64_t kMaxInput = int64_t{1} << 60;

int64_t Span(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

absl::StatusOr<int64_t> OutputSize(int64_t input, int64_t size, const Window& window, size_t axis) {
  if (size == 0 || size > kMaxExtent) return Invalid("a window cannot have size ", size);
  if (input > kMaxInput) return Invalid("an image axis of size ", input, " is too long");
  if (!Known(input)) return Shape::kUnknown;
  const int64_t stride = window.strides[axis];
  if (window.same) return CeilDiv(input, stride);
  if (!Known(size)) return Shape::kUnknown;
  const int64_t padded = input + window.pads[2 * axis] + window.pads[2 * axis + 1];
  const int64_t span = Span(size, window.dilations[axis]);
  // As in TensorFlow, a window that overhangs only a little gives an empty output rather than an error.
  const int64_t output = (padded - span + stride) / stride;
  if (output < 0) {
    return Invalid("a window that spans ", span, " does not fit spatial axis ", axis, ", of size ", padded,
                   " with its padding");
  }
  return output;
}

}  // namespace

void RequireExtents(std::span<const int64_t> values, int64_t least, std::string_view what) {
  for (const int64_t value : values) {
    Require(value >= least && value <= kMaxExtent, what, " must lie between ", least, " and ", kMaxExtent,
            ", but are ", values);
  }
}

Attrs WindowAttrs(const Window& window) {
  return {{"strides", window.strides},
          {"dilations", window.dilations},
          {"same", window.same},
          {"pads", window.pads}};
}

Window ParseWindow(const AttrReader& node) {
  return Validated({node.Ints("strides"), node.Ints("dilations"), node.Bool("same"), node.Ints("pads")});
}

const Window& Validated(const Window& window) {
  const size_t rank = window.strides.size();
  Require(rank >= 1 && rank <= 3, "a window has 1 to 3 axes, not ", rank);
  Require(window.dilations.size() == rank && window.pads.size() == 2 * rank, "strides ", window.strides,
          ", dilations ", window.dilations, " and pads ", window.pads, " are for different ranks");
  RequireExtents(window.strides, 1, "strides");
  RequireExtents(window.dilations, 1, "dilations");
  RequireExtents(window.pads, 0, "paddings");
  return window;
}

absl::StatusOr<Shape> WindowedShape(const Shape& image, std::span<const int64_t> sizes, const Window& window,
                                    int64_t channels) {
  const int rank = static_cast<int>(sizes.size());
  ASSIGN_OR_RETURN(Shape output, WithRank(image, rank + 2, "the input"));
  for (int axis = 0; axis < rank; ++axis) {
    ASSIGN_OR_RETURN(output[axis + 1], OutputSize(output[axis + 1], sizes[axis], window, axis));
  }
  output[rank + 1] = channels;
  return output;
}

absl::Status CheckCotangent(const Shape& cotangent, const Shape& output) {
  if (Compatible(cotangent, output)) return absl::OkStatus();
  return Invalid("the output's gradient has shape ", cotangent, ", but the output has ", output);
}

Sweep::Range Sweep::Axis::TapsOfOutput(int64_t position) const {
  const int64_t start = InputAt(position, 0);
  return {std::max<int64_t>(0, CeilDiv(-start, dilation)), std::min(size, CeilDiv(input - start, dilation))};
}

Sweep::Range Sweep::Axis::OutputsOfTap(int64_t tap) const {
  const int64_t start = InputAt(0, tap);
  return {std::max<int64_t>(0, CeilDiv(-start, stride)), std::min(output, CeilDiv(input - start, stride))};
}

Sweep::Range Sweep::Axis::OutputsNearInput(int64_t position) const {
  return {std::max<int64_t>(0, CeilDiv(position + pad - Span(size, dilation) + 1, stride)),
          std::min(output, (position + pad) / stride + 1)};
}

Sweep::Sweep(const Shape& input, const Shape& output, std::span<const int64_t> sizes, const Window& window)
    : batch_(input[0]) {
  const int rank = static_cast<int>(sizes.size());
  for (int i = 0; i < rank; ++i) {
    Axis& axis = axes_[axes_.size() - rank + i];
    axis = {input[i + 1], output[i + 1], sizes[i], window.strides[i], window.dilations[i]};
    const int64_t overhang = (axis.output - 1) * axis.stride + Span(axis.size, axis.dilation) - axis.input;
    axis.pad = window.same ? std::max<int64_t>(overhang, 0) / 2 : window.pads[size_t{2} * i];
  }
}

Sweep::Place Sweep::Locate(int64_t number, int64_t Axis::*extent) const {
  const int64_t row = number / axes_[2].*extent;
  const int64_t plane = row / axes_[1].*extent;
  return {plane / axes_[0].*extent, plane % axes_[0].*extent, row % axes_[1].*extent,
          number % axes_[2].*extent};
}

int64_t Sweep::Number(const Place& place, int64_t Axis::*extent) const {
  return ((place.image * axes_[0].*extent + place.z) * axes_[1].*extent + place.y) * axes_[2].*extent +
         place.x;
}

void Sweep::ForEachInput(int64_t output_pixel, Visitor visit) const {
  const auto& [depth, height, width] = axes_;
  const Place at = Locate(output_pixel, &Axis::output);
  const Range zs = depth.TapsOfOutput(at.z), ys = height.TapsOfOutput(at.y), xs = width.TapsOfOutput(at.x);
  for (int64_t z = zs.begin; z < zs.end; ++z) {
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      const int64_t row =
          Number({at.image, depth.InputAt(at.z, z), height.InputAt(at.y, y), 0}, &Axis::input);
      // Unsigned, since a pooling window, whose taps nothing reads, may have more than 2^63 of them.
      const uint64_t first_tap = (static_cast<uint64_t>(z) * height.size + y) * width.size;
      for (int64_t x = xs.begin; x < xs.end; ++x) {
        visit(row + width.InputAt(at.x, x), static_cast<int64_t>(first_tap + x));
      }
    }
  }
}

void Sweep::ForEachOutput(int64_t input_pixel, Visitor visit) const {
  const Place at = Locate(input_pixel, &Axis::input);
  const auto along = [](const Axis& axis, int64_t input, uint64_t outer_tap, const auto& inner) {
    const Range outputs = axis.OutputsNearInput(input);
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      const int64_t offset = input - axis.InputAt(output, 0);
      if (offset % axis.dilation == 0) inner(output, outer_tap * axis.size + offset / axis.dilation);
    }
  };
  along(axes_[0], at.z, 0, [&](int64_t z, uint64_t plane_tap) {
    along(axes_[1], at.y, plane_tap, [&](int64_t y, uint64_t row_tap) {
      along(axes_[2], at.x, row_tap, [&](int64_t x, uint64_t tap) {
        visit(Number({at.image, z, y, x}, &Axis::output), static_cast<int64_t>(tap));
      });
    });
  });
}

void Sweep::ForEachPair(int64_t tap, FunctionRef<void(int64_t, int64_t)> visit) const {
  const auto& [depth, height, width] = axes_;
  const Place at = Locate(tap, &Axis::size);
  const Range zs = depth.OutputsOfTap(at.z), ys = height.OutputsOfTap(at.y), xs = width.OutputsOfTap(at.x);
  for (int64_t image = 0; image < batch_; ++image) {
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        const int64_t input =
            Number({image, depth.InputAt(z, at.z), height.InputAt(y, at.y), 0}, &Axis::input);
        const int64_t output = Number({image, z, y, 0}, &Axis::output);
        for (int64_t x = xs.begin; x < xs.end; ++x) visit(input + width.InputAt(x, at.x), output + x);
      }
    }
  }
}

int64_t Sweep::CountInputs(int64_t output_pixel) const {
  const Place at = Locate(output_pixel, &Axis::output);
  const auto length = [](const Range& range) { return std::max<int64_t>(range.end - range.begin, 0); };
  return length(axes_[0].TapsOfOutput(at.z)) * length(axes_[1].TapsOfOutput(at.y)) *
         length(axes_[2].TapsOfOutput(at.x));
}

double Sweep::reach() const {
  double product = 1;
  for (const Axis& axis : axes_) product *= static_cast<double>(std::min(axis.size, axis.input));
  return product;
}

}  // namespace runnel
