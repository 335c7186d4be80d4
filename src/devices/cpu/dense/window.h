// How a window moves over a batch of images.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "devices/cpu/dense/fusion.h"
#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

struct Axis {
  int64_t input = 1, output = 1;
  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t before = 0;  // Padding.

  int64_t span() const { return (taps - 1) * dilation + 1; }
  // The input's size with the padding that some window reads.
  int64_t padded() const { return std::max((output - 1) * stride + span(), before + input); }
};

// No size is zero. An image of fewer than three spatial axes has leading ones of size 1.
struct Sweep {
  int rank = 0;  // Spatial.
  int64_t batch = 0, channels = 0;
  std::array<Axis, 3> axes;

  const Axis& depth() const { return axes[0]; }
  const Axis& height() const { return axes[1]; }
  const Axis& width() const { return axes[2]; }
  int64_t taps() const { return depth().taps * height().taps * width().taps; }
  int64_t pixels() const { return batch * depth().output * height().output * width().output; }
  Shape OutputShape(int64_t outputs) const;
};

// The attributes of a convolution or a pooling.
class SlidingWindow {
 public:
  explicit SlidingWindow(const Window& window);

  // Takes a Pad that puts zeros around `image`, and returns what is padded; or else returns `image`.
  Edge AbsorbPad(Fusion& fusion, Edge image);
  bool has_explicit_padding() const;
  bool has_padding() const { return same_ || has_explicit_padding(); }
  bool has_zeros() const { return zeros_ != decltype(zeros_){}; }  // From a Pad.
  int rank() const { return static_cast<int>(strides_.size()); }
  const std::vector<int64_t>& strides() const { return strides_; }
  const std::vector<int64_t>& dilations() const { return dilations_; }

  // Nothing for shapes that are wrong or empty, or when most of what the windows read is padding.
  std::optional<Sweep> Over(const Shape& image, std::span<const int64_t> taps) const;

 private:
  std::vector<int64_t> strides_, dilations_, pads_;
  bool same_;
  std::array<int64_t, 6> zeros_{};  // From an absorbed Pad.
};

// Images with their padding written out, so that every window is a pointer and the same offsets.
struct PaddedImages {
  static absl::StatusOr<PaddedImages> Of(Context& context, const Sweep& sweep, const Tensor& images);

  // The start of each output pixel's window.
  Grid Windows(const Sweep& sweep) const;
  // The taps of a window, from its start.
  Grid Taps(const Sweep& sweep) const;
  // The same, but taps of a line that follow each other in memory are one run.
  std::vector<int64_t> RunOffsets(Sweep sweep, int64_t groups) const;

  Tensor values;
  std::array<int64_t, 4> strides;  // Of the batch and the spatial axes.
};

}  // namespace runnel::cpu::dense
