// One axis of a resize, as a sparse matrix from input positions to output positions.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/attr_reader.h"
#include "runnel/extend/context.h"

namespace runnel {

class Resampling {
 public:
  struct Tap {
    int32_t source;
    float weight;
  };

  // Adds to the output being made. EndOutput finishes that one and starts the next.
  void Add(int64_t source, float weight) { taps_.push_back({static_cast<int32_t>(source), weight}); }
  void EndOutput(bool normalize);

  int64_t outputs() const { return static_cast<int64_t>(ends_.size()) - 1; }
  int64_t tap_count() const { return static_cast<int64_t>(taps_.size()); }
  std::span<const Tap> operator[](int64_t output) const {
    return {taps_.data() + ends_[output], taps_.data() + ends_[output + 1]};
  }
  // The map that carries gradients back to that many inputs.
  Resampling Transposed(int64_t inputs) const;

 private:
  std::vector<Tap> taps_;
  std::vector<int64_t> ends_ = {0};
};

// The attributes of the core ops Resize and ResizeGrad.
class ResizeMethod {
 public:
  explicit ResizeMethod(const AttrReader& node);

  // Each output of these two has exactly one tap; and exactly two, of which the second's weight says how far
  // along the output lies.
  bool is_nearest() const { return kind_ == Kind::kNearest; }
  bool is_bilinear() const { return kind_ == Kind::kBilinear; }
  // Whether it places the image by a scale and a translation, rather than stretching it over the output.
  bool is_placed() const { return kind_ >= Kind::kLanczos1; }

  struct Axis {
    int64_t inputs = 0;
    int64_t outputs = 0;
    float scale = 1;  // These two only if is_placed().
    float translation = 0;
  };
  absl::StatusOr<Resampling> Sample(Context& context, const Axis& axis) const;

 private:
  enum class Kind : uint8_t {
    kNearest,
    kBilinear,
    kBicubic,
    kArea,
    kLanczos1,
    kLanczos3,
    kLanczos5,
    kGaussian,
    kBox,
    kTriangle,
    kKeysCubic,
    kMitchellCubic,
  };

  float Step(const Axis& axis) const;  // Between outputs, in inputs.
  float FilterRadius() const;
  float FilterWeight(float distance) const;
  void AddStretched(const Axis& axis, int64_t output, Resampling& map) const;
  void AddPlaced(const Axis& axis, int64_t output, Resampling& map) const;

  Kind kind_;
  bool align_corners_;
  bool half_pixel_centers_;
  bool antialias_;
};

}  // namespace runnel
