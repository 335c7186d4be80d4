// Colour spaces and adjustments.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define.h"
#include "ops/image/register.h"

namespace runnel {
namespace {

// The formulas work on vectors of pixels, since their choices would defeat a branch predictor.
template <class V>
using Colors = std::array<V, 3>;

template <class V>
V Larger(V a, V b) {
  return a < b ? b : a;
}
template <class V>
V Smaller(V a, V b) {
  return b < a ? b : a;
}
template <class V>
V Unit(V x) {
  return Smaller(Larger(x, V{}), V{} + 1);
}
template <class V>
V Least(const Colors<V>& rgb) {
  return Smaller(Smaller(rgb[0], rgb[1]), rgb[2]);
}

template <class V>
[[gnu::always_inline]] inline Colors<V> ToHsv(const Colors<V>& rgb) {
  const V red = rgb[0], green = rgb[1], blue = rgb[2];
  const V value = Larger(Larger(red, green), blue), range = value - Least(rgb);
  const V turn = red == value     ? green - blue
                 : green == value ? blue - red + 2 * range
                                  : red - green + 4 * range;
  const V hue = range > 0 ? turn / (6 * range) : V{};
  return {hue < 0 ? hue + 1 : hue, value > 0 ? range / value : V{}, value};
}

// The colours of those hues whose channels run from `least` to `most`.
template <class V>
[[gnu::always_inline]] inline Colors<V> WithHue(V hue, V least, V most) {
  const auto distance = [sixths = hue * 6](V peak) { return Larger(sixths - peak, peak - sixths); };
  const auto channel = [&](V share) { return least + (most - least) * Unit(share); };
  return {channel(distance(V{} + 3) - 1), channel(2 - distance(V{} + 2)), channel(2 - distance(V{} + 4))};
}

template <class V>
Colors<V> ToRgb(const Colors<V>& hsv) {
  return WithHue(hsv[0], hsv[2] * (1 - hsv[1]), hsv[2]);
}

template <class T, class Map>
void MapPixels(const T* from, int64_t count, const Map& map, T* to) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr int64_t kLanes = sizeof(Vector) / sizeof(T);
  for (int64_t first = 0; first < count; first += kLanes) {
    // Lanes beyond the end repeat the last pixel.
    const auto offset = [&](int64_t lane) { return 3 * std::min(first + lane, count - 1); };
    Vector red = {}, green = {}, blue = {};
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      red[lane] = from[offset(lane)];
      green[lane] = from[offset(lane) + 1];
      blue[lane] = from[offset(lane) + 2];
    }
    const auto mapped = map(std::array{red, green, blue});
#pragma GCC unroll 12
    for (int64_t i = 0; i < 3 * kLanes; ++i) to[offset(i / 3) + i % 3] = mapped[i % 3][i / 3];
  }
}

template <DTypeSet kTypes, class Map>
absl::Status MapColors(Context& context, const Tensor& from, Tensor& to, const Map& map) {
  return Dispatch<kTypes>(from.dtype(), [&]<class T>() {
    context.ParallelFor(from.size() / 3, 5, [&](int64_t begin, int64_t end) {
      MapPixels(from.data<T>() + 3 * begin, end - begin, map, to.mutable_data<T>() + 3 * begin);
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
    const Value most = Reduce(ReduceKind::kMax, rgb, {-1}, true),
                least = Reduce(ReduceKind::kMin, rgb, {-1}, true);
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
        over(dhsv[1], most) - over(ddifference * Reduce(ReduceKind::kSum, signs * rgb, {-1}, true), range);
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
    const float turn = *delta.data<float>() - std::floor(*delta.data<float>());
    return MapColors<DType::kFloat32>(context, images, out, [turn](const auto& rgb) {
      const auto hsv = ToHsv(rgb);
      const auto hue = hsv[0] + turn;
      return WithHue(hue >= 1 ? hue - 1 : hue, Least(rgb), hsv[2]);
    });
  }
};

struct AdjustSaturation : Adjustment {
  static absl::Status Run(Context& context, const Tensor& images, const Tensor& scale, Tensor& out) {
    return MapColors<DType::kFloat32>(context, images, out, [factor = *scale.data<float>()](const auto& rgb) {
      auto hsv = ToHsv(rgb);
      hsv[1] = Unit(hsv[1] * factor);
      return ToRgb(hsv);
    });
  }
};

}  // namespace

void RegisterColorOps(OpRegistry& ops) {
  ops.Host<HsvToRgb>("HSVToRGB", {.widens = true});
  ops.Host<RgbToHsv>("RGBToHSV", {.widens = true});
  ops.Host<AdjustHue>("AdjustHue", {.widens = true});
  ops.Host<AdjustSaturation>("AdjustSaturation", {.widens = true});
}

}  // namespace runnel
