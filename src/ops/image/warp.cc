// ImageProjectiveTransform, behind Keras' rotations, zooms and shifts. A transform [a, b, c, d, e, f, g, h]
// reads the output pixel (x, y) from (ax + by + c, dx + ey + f) / (gx + hy + 1).
#include <algorithm>
#include <cmath>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/image/shape_rules.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

enum class Outside : uint8_t { kConstant, kNearest, kReflect, kWrap };

// Where a position is read from, along an axis of that length. The periods are TensorFlow's.
float Fold(Outside outside, float position, float length) {
  if (outside == Outside::kConstant || (position >= 0 && position <= length - 1)) return position;
  if (length <= 1) return 0;
  if (outside == Outside::kWrap) {
    position -= length * (std::trunc(position / (length - 1)) - (position < 0 ? 1.0F : 0.0F));
  } else if (outside == Outside::kReflect) {
    const float period = 2 * length, phase = position - period * std::trunc(position / period);
    if (position < 0) {
      position = phase < -length ? phase + period : -phase - 1;
    } else {
      position = phase >= length ? period - phase - 1 : phase;
    }
  }
  return std::clamp(position, 0.0F, length - 1);
}

// The gradient, as TensorFlow approximates it, warps by the inverse: the adjugate, scaled to end in 1.
Value InverseTransforms(Value transforms) {
  Values m = Split(transforms, 1, 8);
  m.push_back(OnesLike(m[0]));
  const auto at = [&](int row, int column) { return m[row % 3 * 3 + column % 3]; };
  Values adjugate;
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) {
      adjugate.push_back(at(column + 1, row + 1) * at(column + 2, row + 2) -
                         at(column + 1, row + 2) * at(column + 2, row + 1));
    }
  }
  const Value last = adjugate.back();
  adjugate.pop_back();
  return Concat(adjugate, 1) / last;
}

// The core op Warp(images, transforms, size, fill), where `fill` is a scalar of the images' dtype.
struct Warp {
  static constexpr DTypeSet kTypes = kFloating | kIndices | DType::kUInt8;
  bool nearest;
  Outside outside;
  Attrs attrs;

  static Warp Parse(NodeSpec& node) {
    node.Expect(0, kTypes);
    node.ExpectSame(3, 0);
    return {node.Choice("interpolation", {"BILINEAR", "NEAREST"}) == 1,
            static_cast<Outside>(node.Choice("fill_mode", {"CONSTANT", "NEAREST", "REFLECT", "WRAP"})),
            node.attrs()};
  }

  static absl::StatusOr<Shape> Infer(const Shape& any_images, const Shape& any_transforms,
                                     const Operand& size, const Shape& fill) {
    ASSIGN_OR_RETURN(const Shape images, WithRank(any_images, 4, "the images"));
    ASSIGN_OR_RETURN(const Shape transforms,
                     WithShape(any_transforms, {Shape::kUnknown, 8}, "the transforms"));
    if (transforms[0] != 1 && !Compatible(transforms[0], images[0])) {
      return Invalid("there are ", transforms[0], " transforms for ", images[0], " images");
    }
    RETURN_IF_ERROR(WithRank(fill, 0, "fill_value").status());
    return ImagesOfSize(images[0], size, images[3]);
  }

  absl::Status Run(Context& context, const Tensor& images, const Tensor& transforms, const Tensor& /*size*/,
                   const Tensor& fill, Tensor& out) const {
    if (out.size() == 0) return absl::OkStatus();
    const int64_t height = out.dim(1), width = out.dim(2), channels = out.dim(3);
    const double row_cost = static_cast<double>(width) * (20 + 3 * static_cast<double>(channels));
    return Dispatch<kTypes>(images.dtype(), [&]<class T>() {
      return ParallelEach(context, out.dim(0) * height, row_cost, [&](int64_t row) {
        const int64_t image = row / height;
        const float* m = transforms.data<float>() + (transforms.dim(0) == 1 ? 0 : 8 * image);
        for (int64_t column = 0; column < width; ++column) {
          const Source source =
              Locate(images, image, m, static_cast<float>(row % height), static_cast<float>(column));
          Read(images.data<T>(), source, *fill.data<T>(), channels,
               out.mutable_data<T>() + (row * width + column) * channels);
        }
      });
    });
  }

  // The offsets of the four pixels around a position, or -1 outside the image.
  struct Source {
    std::array<int64_t, 4> corners = {-1, -1, -1, -1};
    float down = 0;
    float right = 0;
  };

  Source Locate(const Tensor& images, int64_t image, const float* m, float out_y, float out_x) const {
    const float depth = m[6] * out_x + m[7] * out_y + 1;
    if (depth == 0) return {};
    const auto height = static_cast<float>(images.dim(1)), width = static_cast<float>(images.dim(2));
    const float x = Fold(outside, (m[0] * out_x + m[1] * out_y + m[2]) / depth, width);
    const float y = Fold(outside, (m[3] * out_x + m[4] * out_y + m[5]) / depth, height);
    if (!(x > -1 && x < width && y > -1 && y < height) || images.size() == 0) return {};
    const auto at = [&](float row, float column) -> int64_t {
      const auto i = static_cast<int64_t>(row), j = static_cast<int64_t>(column);
      if (i < 0 || i >= images.dim(1) || j < 0 || j >= images.dim(2)) return -1;
      return ((image * images.dim(1) + i) * images.dim(2) + j) * images.dim(3);
    };
    if (nearest) return {{at(std::round(y), std::round(x)), -1, -1, -1}};
    const float top = std::floor(y), left = std::floor(x);
    return {{at(top, left), at(top, left + 1), at(top + 1, left), at(top + 1, left + 1)}, y - top, x - left};
  }

  template <class T>
  void Read(const T* images, const Source& source, T fill, int64_t channels, T* to) const {
    for (int64_t c = 0; c < channels; ++c) {
      const auto corner = [&](int which) {
        return source.corners[which] < 0 ? fill : images[source.corners[which] + c];
      };
      const auto across = [&](int first) {
        return (1 - source.right) * static_cast<float>(corner(first)) +
               source.right * static_cast<float>(corner(first + 1));
      };
      to[c] = nearest ? corner(0) : Narrow<T>((1 - source.down) * across(0) + source.down * across(2));
    }
  }

  // Rounding can carry a mix of integers just past their range.
  template <class T>
  static T Narrow(float value) {
    if constexpr (std::is_integral_v<T>) {
      if (value >= static_cast<float>(std::numeric_limits<T>::max())) return std::numeric_limits<T>::max();
      if (value <= static_cast<float>(std::numeric_limits<T>::min())) return std::numeric_limits<T>::min();
    }
    return static_cast<T>(value);
  }

  void Grad(Backward& backward) const {
    const Value images = backward.input(0), size = Stack({DimOf(images, 1), DimOf(images, 2)});
    backward.Add(0, ApplyHost("Warp",
                              {backward.cotangent(), InverseTransforms(backward.input(1)), size,
                               ScalarLike(images, 0)},
                              attrs));
  }
};

}  // namespace

void RegisterWarpOps(OpRegistry& ops) { ops.Private<Warp>("Warp"); }

}  // namespace runnel
