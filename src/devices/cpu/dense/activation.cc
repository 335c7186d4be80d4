#include "devices/cpu/dense/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/activation.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

using Function = Curve::Function;

template <Function kFunction>
HWY_INLINE Vector Evaluate(Vector x, [[maybe_unused]] const Curve& curve) {
  if constexpr (kFunction == Function::kLeak) {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(kFloats)), x, hn::Mul(x, hn::Set(kFloats, curve.leak)));
  }
  if constexpr (kFunction == Function::kSigmoid) return math::Sigmoid(kFloats, x);
  if constexpr (kFunction == Function::kTanh) return math::Tanh(kFloats, x);
  if constexpr (kFunction == Function::kErf) return math::Erf(kFloats, x);
  if constexpr (kFunction == Function::kErfc) return math::Erfc(kFloats, x);
  return math::Between(kFloats, x, curve.bounds.low, curve.bounds.high);
}

template <Function kFunction>
void Follow(const Curve curve, float* values, const int64_t* offsets, int64_t count, int64_t row_width) {
  for (int64_t row = 0; row < count;) {
    // Rows that adjoin are one line, which fills the vectors however narrow they are.
    const int64_t start = offsets[row];
    int64_t width = 0;
    for (; row < count && offsets[row] == start + width; ++row) width += row_width;
    float* line = values + start;
    for (int64_t i = 0; i < width; i += kLanes) {
      const Vector x = LoadUpTo(line + i, width - i);
      // A zero times an infinite square would be NaN.
      Vector slope = hn::Set(kFloats, curve.linear);
      if (curve.cubic != 0) slope = hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, curve.cubic), slope);
      const Vector f = Evaluate<kFunction>(hn::MulAdd(x, slope, hn::Set(kFloats, curve.constant)), curve);
      const Vector y = hn::MulAdd(f, hn::Set(kFloats, curve.scale), hn::Set(kFloats, curve.offset));
      StoreUpTo(curve.gated ? hn::Mul(x, y) : y, line + i, width - i);
    }
  }
}

void FollowCurve(const Curve& curve, float* values, const int64_t* offsets, int64_t count, int64_t width) {
  static constexpr decltype(&Follow<Function::kClamp>) kLoops[] = {
      Follow<Function::kClamp>, Follow<Function::kLeak>, Follow<Function::kSigmoid>,
      Follow<Function::kTanh>,  Follow<Function::kErf>,  Follow<Function::kErfc>};
  kLoops[static_cast<int>(curve.function)](curve, values, offsets, count, width);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(FollowCurve);

void ApplyCurve(const Curve& curve, float* values, const int64_t* offsets, int64_t count, int64_t width) {
  HWY_DYNAMIC_DISPATCH(FollowCurve)(curve, values, offsets, count, width);
}

void ApplyCurveToRows(const Curve& curve, float* values, int64_t rows, int64_t stride, int64_t width) {
  constexpr int64_t kStart = 0;
  if (stride == width) return ApplyCurve(curve, values, &kStart, 1, rows * width);
  for (int64_t row = 0; row < rows; ++row) ApplyCurve(curve, values + row * stride, &kStart, 1, width);
}

}  // namespace runnel::cpu::dense
#endif
