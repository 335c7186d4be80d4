#include "devices/cpu/dense/winograd_transforms.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/winograd_transforms.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

using Points = WinogradTransforms::Points;

HWY_INLINE Vector Times(float factor, Vector x) { return hn::Mul(hn::Set(kFloats, factor), x); }
// a + factor * b.
HWY_INLINE Vector Plus(Vector a, float factor, Vector b) {
  return hn::MulAdd(hn::Set(kFloats, factor), b, a);
}

// The transforms along one axis. This one interpolates at 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kSide = 2, kPoints = 4;

  static HWY_INLINE void Filter(const Vector* g, Vector* u) {
    const Vector even = Times(0.5F, hn::Add(g[0], g[2]));
    u[0] = g[0];
    u[1] = Plus(even, 0.5F, g[1]);
    u[2] = Plus(even, -0.5F, g[1]);
    u[3] = g[2];
  }
  static HWY_INLINE void Input(const Vector* d, Vector* v) {
    v[0] = hn::Sub(d[0], d[2]);
    v[1] = hn::Add(d[1], d[2]);
    v[2] = hn::Sub(d[2], d[1]);
    v[3] = hn::Sub(d[3], d[1]);
  }
  static HWY_INLINE void Output(const Vector* m, Vector* y) {
    y[0] = hn::Add(hn::Add(m[1], m[2]), m[0]);
    y[1] = hn::Add(hn::Sub(m[1], m[2]), m[3]);
  }
};

// At 0, a, -a, b, -b and infinity, with a = 1 / b. These round less than the usual 1 and 2.
struct FourOutputs {
  static constexpr int kSide = 4, kPoints = 6;
  static constexpr float kB = std::numbers::sqrt2_v<float>, kA = kB / 2;

  static HWY_INLINE void Filter(const Vector* g, Vector* u) {
    // The filter's value at each point, over the product of that point's distances from the others.
    constexpr float kAtA = -1 / 1.5F, kAtB = 1 / 6.0F;
    const Vector even_a = Times(kAtA, Plus(g[0], 0.5F, g[2])), even_b = Times(kAtB, Plus(g[0], 2, g[2]));
    u[0] = g[0];
    u[1] = Plus(even_a, kAtA * kA, g[1]);
    u[2] = Plus(even_a, -kAtA * kA, g[1]);
    u[3] = Plus(even_b, kAtB * kB, g[1]);
    u[4] = Plus(even_b, -kAtB * kB, g[1]);
    u[5] = g[2];
  }
  static HWY_INLINE void Input(const Vector* d, Vector* v) {
    const Vector even_a = Plus(d[4], -2, d[2]), odd_a = Plus(d[3], -2, d[1]);
    const Vector even_b = Plus(d[4], -0.5F, d[2]), odd_b = Plus(d[3], -0.5F, d[1]);
    v[0] = Plus(hn::Add(d[0], d[4]), -2.5F, d[2]);
    v[1] = Plus(even_a, kA, odd_a);
    v[2] = Plus(even_a, -kA, odd_a);
    v[3] = Plus(even_b, kB, odd_b);
    v[4] = Plus(even_b, -kB, odd_b);
    v[5] = Plus(hn::Add(d[1], d[5]), -2.5F, d[3]);
  }
  static HWY_INLINE void Output(const Vector* m, Vector* y) {
    const Vector even_a = hn::Add(m[1], m[2]), odd_a = hn::Sub(m[1], m[2]);
    const Vector even_b = hn::Add(m[3], m[4]), odd_b = hn::Sub(m[3], m[4]);
    y[0] = hn::Add(hn::Add(even_a, even_b), m[0]);
    y[1] = Plus(Times(kA, odd_a), kB, odd_b);
    y[2] = Plus(Times(0.5F, even_a), 2, even_b);
    y[3] = Plus(Plus(m[5], kA / 2, odd_a), 2 * kB, odd_b);
  }
};

// Transforms the columns of a square of kFrom vectors a side, and then its rows.
template <int kFrom, int kTo, void (*kTransform)(const Vector*, Vector*), class Load, class Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  Vector half[kTo][kFrom];
  HWY_UNROLL(6)
  for (int x = 0; x < kFrom; ++x) {
    Vector from[kFrom], to[kTo];
    HWY_UNROLL(6)
    for (int y = 0; y < kFrom; ++y) from[y] = load(y * kFrom + x);
    kTransform(from, to);
    HWY_UNROLL(6)
    for (int y = 0; y < kTo; ++y) half[y][x] = to[y];
  }
  HWY_UNROLL(6)
  for (int y = 0; y < kTo; ++y) {
    Vector to[kTo];
    kTransform(half[y], to);
    HWY_UNROLL(6)
    for (int x = 0; x < kTo; ++x) store(y * kTo + x, to[x]);
  }
}

template <class F>
void TransformFilter(const Matrix& taps, const float* scale, Points points) {
  for (int64_t c = 0; c < taps.columns; c += kLanes) {
    const int64_t count = taps.columns - c;
    const Vector factor = scale ? LoadUpTo(scale + c, count) : hn::Set(kFloats, 1);
    TransformSquare<3, F::kPoints, F::Filter>(
        [&](int tap)
            HWY_ATTR { return hn::Mul(factor, LoadUpTo(taps.data + tap * taps.row_stride + c, count)); },
        [&](int point, Vector u)
            HWY_ATTR { hn::StoreU(u, kFloats, points.data + point * points.stride + c); });
  }
}

template <class F>
void TransformInput(const float* const* pixels, int64_t channels, Points points) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    TransformSquare<F::kPoints, F::kPoints, F::Input>(
        [&](int pixel) HWY_ATTR { return LoadUpTo(pixels[pixel] + c, channels - c); },
        [&](int point, Vector v)
            HWY_ATTR { hn::StoreU(v, kFloats, points.data + point * points.stride + c); });
  }
}

template <class F>
void TransformOutput(Points points, int64_t channels, const Epilogue& epilogue, const int64_t* offsets,
                     float* out) {
  const Vector low = hn::Set(kFloats, epilogue.nonlinearity.bounds.low);
  const Vector high = hn::Set(kFloats, epilogue.nonlinearity.bounds.high);
  const float* const residual = epilogue.residual;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const int64_t count = channels - c;
    Vector sums[F::kSide * F::kSide][1];
    TransformSquare<F::kPoints, F::kSide, F::Output>(
        [&](int point) HWY_ATTR { return hn::LoadU(kFloats, points.data + point * points.stride + c); },
        [&](int pixel, Vector y) HWY_ATTR { sums[pixel][0] = y; });
    FinishColumns(sums, epilogue.steps.At(c), epilogue.bias ? epilogue.bias + c : nullptr, count);
    HWY_UNROLL(16)
    for (int pixel = 0; pixel < F::kSide * F::kSide; ++pixel) {
      const int64_t offset = offsets[pixel];
      if (offset < 0) continue;
      Vector y = sums[pixel][0];
      if (residual != nullptr) y = hn::Add(y, LoadUpTo(residual + offset + c, count));
      StoreUpTo(Clamp(y, low, high), out + offset + c, count);
    }
  }
}

template <class F>
constexpr WinogradTransforms kTransforms = {TransformFilter<F>, TransformInput<F>, TransformOutput<F>};

const WinogradTransforms* TargetTransforms(int side) {
  return side == TwoOutputs::kSide ? &kTransforms<TwoOutputs> : &kTransforms<FourOutputs>;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(TargetTransforms);

const WinogradTransforms& WinogradTransformsFor(int side) {
  return *HWY_DYNAMIC_DISPATCH(TargetTransforms)(side);
}

}  // namespace runnel::cpu::dense
#endif
