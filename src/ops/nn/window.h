// The geometry of a window that slides over an image, for convolution, pooling and their like.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/attr_reader.h"
#include "graph/core_ops.h"

namespace runnel {

// Gives `window`, or throws if it is not valid.
const Window& Validated(const Window& window);
// For host ops, which keep a window in their attributes.
Attrs WindowAttrs(const Window& window);
Window ParseWindow(const AttrReader& node);
// Throws unless each value is at least `least` and fits 32 bits, which keeps window arithmetic in range.
void RequireExtents(std::span<const int64_t> values, int64_t least, std::string_view what);

// The [batch, spatial..., channels] shape that a window of `sizes` makes of `image`. Sizes may be unknown.
absl::StatusOr<Shape> WindowedShape(const Shape& image, std::span<const int64_t> sizes, const Window& window,
                                    int64_t channels);
// An error unless a cotangent can have the shape of the output that it belongs to.
absl::Status CheckCotangent(const Shape& cotangent, const Shape& output);

// Which pixels a window joins. Pixels are numbered in row-major order across the batch, and so are the taps
// of the window.
class Sweep {
 public:
  using Visitor = FunctionRef<void(int64_t pixel, int64_t tap)>;

  // The shapes are static, `output` is the WindowedShape of `input`, and neither has an empty batch.
  Sweep(const Shape& input, const Shape& output, std::span<const int64_t> sizes, const Window& window);

  // Both leave out the padding, and go in the order of the pixels.
  void ForEachInput(int64_t output_pixel, Visitor visit) const;
  void ForEachOutput(int64_t input_pixel, Visitor visit) const;
  // Visits each pair of pixels that one tap joins.
  void ForEachPair(int64_t tap, FunctionRef<void(int64_t input_pixel, int64_t output_pixel)> visit) const;

  int64_t CountInputs(int64_t output_pixel) const;
  // The most inputs that an output has.
  double reach() const;

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };
  struct Axis {
    int64_t InputAt(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad; }
    Range TapsOfOutput(int64_t position) const;
    Range OutputsOfTap(int64_t tap) const;
    Range OutputsNearInput(int64_t position) const;

    int64_t input = 1;
    int64_t output = 1;
    int64_t size = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
  };
  struct Place {
    int64_t image, z, y, x;
  };

  // Between a flat number and its coordinates, in the space whose sizes are that member of each axis.
  Place Locate(int64_t number, int64_t Axis::*extent) const;
  int64_t Number(const Place& place, int64_t Axis::*extent) const;

  int64_t batch_;
  std::array<Axis, 3> axes_;  // An image with fewer spatial axes has leading ones of size 1.
};

}  // namespace runnel
