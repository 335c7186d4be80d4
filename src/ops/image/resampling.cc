// Positions are computed in float and in TensorFlow's order, since their rounding decides which pixels are
// read.
#include "ops/image/resampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "ops/nn/loops.h"

namespace runnel {
namespace {

// Keys' cubic convolution kernel with the parameter `a`.
float KeysCubic(float x, float a) {
  if (x >= 2) return 0;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

float MitchellCubic(float x) {
  if (x >= 2) return 0;
  return x < 1 ? (7.0F / 6 * x - 2) * x * x + 8.0F / 9
               : ((-7.0F / 18 * x + 2) * x - 10.0F / 3) * x + 16.0F / 9;
}

float Lanczos(float x, float radius) {
  if (x > radius) return 0;
  if (x <= 1e-3F) return 1;
  const float angle = std::numbers::pi_v<float> * x;
  return radius * std::sin(angle) * std::sin(angle / radius) / (angle * angle);
}

// The input nearest to a whole-numbered position, which may be infinite.
int64_t Inside(double position, int64_t inputs) {
  return position > 0 ? static_cast<int64_t>(std::min(position, static_cast<double>(inputs - 1))) : 0;
}

// The taps of the inputs that overlap [begin, end), weighted by how much they do.
void AddOverlaps(float begin, float end, float step, int64_t inputs, Resampling& map) {
  const auto last = static_cast<int64_t>(std::ceil(end));
  for (auto source = static_cast<int64_t>(begin); source < last; ++source) {
    const auto left = static_cast<float>(source);
    const float overlap =
        left < begin && left + 1 > end ? step : std::min(left + 1, end) - std::max(left, begin);
    map.Add(std::min(source, inputs - 1), overlap / step);
  }
}

// With half-pixel centres the taps beyond the edge are dropped; the older form repeats the edge.
void AddCubic(float position, bool half_pixel_centers, int64_t inputs, Resampling& map) {
  constexpr float kPhases = 1024;  // TensorFlow reads the weights from a table of this size.
  const float whole = std::floor(position), phase = std::rint((position - whole) * kPhases) / kPhases;
  for (int offset = -1; offset <= 2; ++offset) {
    const double wanted = static_cast<double>(whole) + offset;
    const int64_t source = Inside(wanted, inputs);
    if (half_pixel_centers && static_cast<double>(source) != wanted) continue;
    map.Add(source,
            KeysCubic(std::abs(static_cast<float>(offset) - phase), half_pixel_centers ? -0.5F : -0.75F));
  }
}

}  // namespace

void Resampling::EndOutput(bool normalize) {
  const std::span<Tap> taps(taps_.data() + ends_.back(), taps_.data() + taps_.size());
  ends_.push_back(tap_count());
  if (!normalize) return;
  float total = 0;
  for (const Tap& tap : taps) total += tap.weight;
  const float factor = std::abs(total) >= 1000 * std::numeric_limits<float>::min() ? 1 / total : 0;
  for (Tap& tap : taps) tap.weight *= factor;
}

Resampling Resampling::Transposed(int64_t inputs) const {
  Resampling back;
  back.taps_.resize(taps_.size());
  // While the taps are dealt out, ends_[i + 1] is where input i's next one goes.
  back.ends_.assign(inputs + 2, 0);
  for (const Tap& tap : taps_) ++back.ends_[int64_t{tap.source} + 2];
  std::partial_sum(back.ends_.begin(), back.ends_.end(), back.ends_.begin());
  for (int32_t output = 0; output < outputs(); ++output) {
    for (const Tap& tap : (*this)[output]) back.taps_[back.ends_[tap.source + 1]++] = {output, tap.weight};
  }
  back.ends_.pop_back();
  return back;
}

ResizeMethod::ResizeMethod(const AttrReader& node)
    : kind_(static_cast<Kind>(node.Choice(
          "kernel_type", {"nearest", "bilinear", "bicubic", "area", "lanczos1", "lanczos3", "lanczos5",
                          "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"}))),
      align_corners_(node.GetOr("align_corners", false)),
      half_pixel_centers_(node.GetOr("half_pixel_centers", false)),
      antialias_(node.GetOr("antialias", false)) {
  Require(!align_corners_ || !half_pixel_centers_, "align_corners and half_pixel_centers exclude each other");
}

float ResizeMethod::Step(const Axis& axis) const {
  if (is_placed()) return 1 / axis.scale;
  const int64_t ends = align_corners_ && axis.outputs > 1 ? 1 : 0;
  return static_cast<float>(axis.inputs - ends) / static_cast<float>(axis.outputs - ends);
}

float ResizeMethod::FilterRadius() const {
  switch (kind_) {
    case Kind::kGaussian:
      return 1.5F;
    case Kind::kBicubic:
    case Kind::kKeysCubic:
    case Kind::kMitchellCubic:
      return 2;
    case Kind::kLanczos3:
      return 3;
    case Kind::kLanczos5:
      return 5;
    default:
      return 1;
  }
}

float ResizeMethod::FilterWeight(float distance) const {
  switch (kind_) {
    case Kind::kGaussian:
      return distance < FilterRadius() ? std::exp(-2 * distance * distance) : 0;
    case Kind::kBox:
      return distance == 0.5F ? 0.5F : static_cast<float>(distance < 0.5F);
    case Kind::kTriangle:
      return std::max(1 - distance, 0.0F);
    case Kind::kKeysCubic:
      return KeysCubic(distance, -0.5F);
    case Kind::kMitchellCubic:
      return MitchellCubic(distance);
    default:
      return Lanczos(distance, FilterRadius());
  }
}

void ResizeMethod::AddStretched(const Axis& axis, int64_t output, Resampling& map) const {
  const float step = Step(axis), margin = half_pixel_centers_ ? 0.5F : 0;
  const float start = (static_cast<float>(output) + margin) * step, position = start - margin;
  if (is_nearest()) {
    map.Add(Inside(align_corners_ ? std::round(start) : std::floor(start), axis.inputs), 1);
  } else if (is_bilinear()) {
    const float fraction = position - std::floor(position);
    map.Add(Inside(std::floor(position), axis.inputs), 1 - fraction);
    map.Add(Inside(std::ceil(position), axis.inputs), fraction);
  } else if (kind_ == Kind::kBicubic) {
    AddCubic(position, half_pixel_centers_, axis.inputs, map);
  } else {
    AddOverlaps(start, static_cast<float>(output + 1) * step, step, axis.inputs, map);
  }
  map.EndOutput(kind_ == Kind::kBicubic && half_pixel_centers_);
}

void ResizeMethod::AddPlaced(const Axis& axis, int64_t output, Resampling& map) const {
  const float step = Step(axis), width = antialias_ ? std::max(step, 1.0F) : 1;
  const float center = (static_cast<float>(output) + 0.5F) * step - step * axis.translation;
  if (center >= 0 && center <= static_cast<float>(axis.inputs)) {
    const float reach = FilterRadius() * width;
    const int64_t last = Inside(std::floor(center + reach - 0.5F), axis.inputs);
    for (int64_t source = Inside(std::ceil(center - reach - 0.5F), axis.inputs); source <= last; ++source) {
      map.Add(source, FilterWeight(std::abs((static_cast<float>(source) + 0.5F - center) * (1 / width))));
    }
  }
  map.EndOutput(true);
}

absl::StatusOr<Resampling> ResizeMethod::Sample(Context& context, const Axis& axis) const {
  if (!(axis.scale > 0)) return Invalid("the scale must be positive, but is ", axis.scale);
  const auto inputs = static_cast<double>(axis.inputs), outputs = static_cast<double>(axis.outputs);
  const double width = antialias_ || kind_ == Kind::kArea ? std::max(Step(axis), 1.0F) : 1;
  const double taps = outputs * (std::min(2 * FilterRadius() * width, inputs) + 2);
  // Twice over, for the vectors' growth or the transposed map.
  RETURN_IF_ERROR(
      CheckScratch(context, 2 * (taps * sizeof(Resampling::Tap) + (inputs + outputs) * sizeof(int64_t))));
  Resampling map;
  for (int64_t output = 0; output < axis.outputs; ++output) {
    if (output % 1024 == 0) RETURN_IF_ERROR(context.CheckInterrupt());
    is_placed() ? AddPlaced(axis, output, map) : AddStretched(axis, output, map);
  }
  return map;
}

}  // namespace runnel
