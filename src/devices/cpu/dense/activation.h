// The functions of one value that a dense kernel applies to its results while they are in the cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

namespace runnel::cpu::dense {

struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
  bool clamps() const { return *this != Bounds(); }
  // Follows the clamp with a maximum or a minimum.
  void Narrow(float bound, bool from_below) {
    for (float* end : {&low, &high}) *end = from_below ? std::max(*end, bound) : std::min(*end, bound);
  }
};

// offset + scale * f(constant + linear * x + cubic * x^3), times x when gated.
// Sigmoid, tanh, swish, hard swish, leaky ReLU and each spelling of GELU are of this form.
struct Curve {
  enum class Function : uint8_t { kClamp, kLeak, kSigmoid, kTanh, kErf, kErfc };

  Function function = Function::kClamp;
  Bounds bounds;   // Of kClamp.
  float leak = 0;  // The slope of kLeak below zero; above, it is 1.
  // Adding -0 changes no number, not even the sign of a zero.
  float constant = -0.0F, linear = 1, cubic = 0;
  float offset = -0.0F, scale = 1;
  bool gated = false;
};

// Clamps, and then follows the curve.
struct Activation {
  Bounds bounds;
  std::optional<Curve> curve;
};

// Replaces the `width` values that start at each of `count` offsets from `values`.
void ApplyCurve(const Curve& curve, float* values, const int64_t* offsets, int64_t count, int64_t width);

// The same for rows that are `stride` apart.
void ApplyCurveToRows(const Curve& curve, float* values, int64_t rows, int64_t stride, int64_t width);

}  // namespace runnel::cpu::dense
