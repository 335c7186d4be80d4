// Colour spaces and adjustments.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/nn/loops.h"
#include "ops/nn/lowering.h"

namespace runnel {
namespace {

template <class T>
using Color = std::array<T, 3>;

template <class T>
Color<T> ToHsv(const Color<T>& rgb) {
  const auto [red, green, blue] = rgb;
  const T value = std::max({red, green, blue}), range = value - std::min({red, green, blue});
  const T sixths = red == value     ? (green - blue) / range
                   : green == value ? (blue - red) / range + 2
                                    : (red - green) / range + 4;
  const T hue = range > 0 ? sixths / 6 : 0;
  return {hue < 0 ? hue + 1 : hue, value > 0 ? range / value : 0, value};
}

// The colour of that hue whose channels run from `least` to `most`.
template <class T>
Color<T> WithHue(T hue, T least, T most) {
  const auto channel = [&](T share) { return least + (most - least) * std::clamp<T>(share, 0, 1); };
  const T sixths = hue * 6;
  return {channel(std::abs(sixths - 3) - 1), channel(2 - std::abs(sixths - 2)),
          channel(2 - std::abs(sixths - 4))};
}

template <class T>
Color<T> ToRgb(const Color<T>& hsv) {
  return WithHue(hsv[0], hsv[2] * (1 - hsv[1]), hsv[2]);
}

template <DTypeSet kTypes, class Map>
absl::Status MapColors(Context& context, const Tensor& from, Tensor& to, const Map& map) {
  return Dispatch<kTypes>(from.dtype(), [&]<class T>() {
    context.ParallelFor(from.size() / 3, 10, [&](int64_t begin, int64_t end) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const T* channels = from.data<T>() + 3 * pixel;
        const Color<T> mapped = map(Color<T>{channels[0], channels[1], channels[2]});
        std::copy(mapped.begin(), mapped.end(), to.mutable_data<T>() + 3 * pixel);
      }
    });
  });
}

absl::StatusOr<Shape> AsColors(const Shape& shape, int least_rank) {
  RETURN_IF_ERROR(RequireRankAtLeast(shape, least_rank, "the images"));
  if (Compatible(DimOrUnknown(shape, -1), 3)) return shape;
  return Invalid("the images must have 3 channels, but their shape is ", shape);
}

struct Conversion {
  static absl::StatusOr<Shape> Infer(const Shape& colors) { return AsColors(colors, 1); }
};

struct HsvToRgb : Conversion {
  static absl::Status Run(Context& context, const Tensor& hsv, Tensor& rgb) {
    return MapColors<kFloating>(context, hsv, rgb, [](const auto& color) { return ToRgb(color); });
  }
};

struct RgbToHsv : Conversion {
  static absl::Status Run(Context& context, const Tensor& rgb, Tensor& hsv) {
    return MapColors<kFloating>(context, rgb, hsv, [](const auto& color) { return ToHsv(color); });
  }

  static void Grad(Backward& backward) {
    const Value rgb = backward.input(0), zero = ScalarLike(rgb, 0);
    const Value most = Reduce("max", rgb, {-1}, true), least = Reduce("min", rgb, {-1}, true);
    const auto rotated = [&](Value x, const std::vector<int64_t>& order) {
      return Gather(x, IntsConst(rgb.builder(), order), -1);
    };
    // One at the first channel that equals `extreme`.
    const auto first_at = [&](Value extreme) {
      const Values at = Split(Cast(Equal(rgb, extreme), rgb.dtype()), -1, 3);
      return Concat({at[0], at[1] * (1 - at[0]), at[2] * (1 - at[0]) * (1 - at[1])}, -1);
    };
    const auto over = [&](Value x, Value divisor) {
      return Select(Greater(divisor, zero), x / divisor, zero);
    };

    // The hue is a constant plus the difference of the two channels that follow the largest, over 6 ranges.
    const Value is_most = first_at(most), signs = rotated(is_most, {2, 0, 1}) - rotated(is_most, {1, 2, 0});
    const Values dhsv = Split(backward.cotangent(), -1, 3);
    const Value range = most - least, ddifference = over(dhsv[0], range * 6);
    const Value drange =
        over(dhsv[1], most) - over(ddifference * Reduce("sum", signs * rgb, {-1}, true), range);
    const Value dmost = dhsv[2] + drange - over(over(dhsv[1] * range, most), most);
    backward.Add(0, is_most * dmost - first_at(least) * drange + signs * ddifference);
  }
};

struct Adjustment {
  static absl::StatusOr<Shape> Infer(const Shape& images, const Shape& amount) {
    RETURN_IF_ERROR(WithRank(amount, 0, "the adjustment").status());
    return AsColors(images, 3);
  }
};

struct AdjustHue : Adjustment {
  static absl::Status Run(Context& context, const Tensor& images, const Tensor& delta, Tensor& out) {
    return MapColors<DType::kFloat32>(context, images, out,
                                      [turn = *delta.data<float>()](const Color<float>& rgb) {
                                        const float hue = ToHsv(rgb)[0] + turn;
                                        const auto [least, most] = std::minmax({rgb[0], rgb[1], rgb[2]});
                                        return WithHue(hue - std::floor(hue), least, most);
                                      });
  }
};

struct AdjustSaturation : Adjustment {
  static absl::Status Run(Context& context, const Tensor& images, const Tensor& scale, Tensor& out) {
    return MapColors<DType::kFloat32>(context, images, out,
                                      [factor = *scale.data<float>()](const Color<float>& rgb) {
                                        Color<float> hsv = ToHsv(rgb);
                                        hsv[1] = std::clamp(hsv[1] * factor, 0.0F, 1.0F);
                                        return ToRgb(hsv);
                                      });
  }
};

Value AdjustContrast(Value images, Value factor) {
  RequireDType(images, DType::kFloat32);
  const Value mean = Reduce("mean", images, {-3, -2}, true);
  return (images - mean) * EnsureRank(factor, 0) + mean;
}

Value LowerClippedContrast(SourceNode& node) {
  const Value adjusted = AdjustContrast(Cast(node.input(0), DType::kFloat32), node.input(1));
  return Maximum(Minimum(adjusted, EnsureRank(node.input("max_value"), 0)),
                 EnsureRank(node.input("min_value"), 0));
}

}  // namespace

void RegisterColorOps(OpRegistry& ops) {
  ops.Host<HsvToRgb>("HSVToRGB", {.widens = true});
  ops.Host<RgbToHsv>("RGBToHSV", {.widens = true});
  ops.Host<AdjustHue>("AdjustHue", {.widens = true});
  ops.Host<AdjustSaturation>("AdjustSaturation", {.widens = true});
  ops.Lower("AdjustContrast", LowerClippedContrast);
  ops.Lower("AdjustContrastv2", AdjustContrast, {.widens = true});
}

}  // namespace runnel
