#include "devices/cpu/dense/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/activation.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

using Function = op::Activation::Function;

// A minimax fit, which passes 1 just before its end.
HWY_INLINE Vector RoughErf(Vector x) {
  const Vector a = math::Between(kFloats, x, -3.0F, 3.0F);
  const Vector p =
      math::Polynomial(kFloats, hn::Mul(a, a), 1.12706478F, -0.370548448F, 0.104916262F, -0.0213279162F,
                       0.00297106586F, -0.00026608239F, 1.3671855e-05F, -3.04414145e-07F);
  return math::Between(kFloats, hn::Mul(a, p), -1.0F, 1.0F);
}

template <Function kFunction, bool kIsRough>
HWY_INLINE Vector Evaluate(Vector x, [[maybe_unused]] const op::Activation& activation) {
  if constexpr (kIsRough)
    return kFunction == Function::kErf ? RoughErf(x) : hn::Sub(hn::Set(kFloats, 1), RoughErf(x));
  if constexpr (kFunction == Function::kLeak) {
    return hn::IfThenElse(hn::Gt(x, hn::Zero(kFloats)), x, hn::Mul(x, hn::Set(kFloats, activation.leak)));
  }
  if constexpr (kFunction == Function::kSigmoid) return math::Sigmoid(kFloats, x);
  if constexpr (kFunction == Function::kTanh) return math::Tanh(kFloats, x);
  if constexpr (kFunction == Function::kErf) return math::Erf(kFloats, x);
  if constexpr (kFunction == Function::kErfc) return math::Erfc(kFloats, x);
  return math::Between(kFloats, x, activation.bounds.low, activation.bounds.high);
}

// Takes the first `count` lanes of each vector.
template <Function kFunction, bool kIsRough, int kVectors>
HWY_INLINE void FollowVectors(const op::Activation& activation, float* values, int64_t count) {
  Vector x[kVectors], y[kVectors];
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    x[v] = LoadUpTo(values + v * kLanes, count);
    y[v] = hn::Set(kFloats, activation.linear);
  }
  if (activation.cubic != 0) {  // A zero times an infinite square would be NaN.
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v)
      y[v] = hn::MulAdd(hn::Mul(x[v], x[v]), hn::Set(kFloats, activation.cubic), y[v]);
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    const Vector f = Evaluate<kFunction, kIsRough>(
        hn::MulAdd(x[v], y[v], hn::Set(kFloats, activation.constant)), activation);
    y[v] = hn::MulAdd(f, hn::Set(kFloats, activation.scale), hn::Set(kFloats, activation.offset));
  }
  if (activation.gated) {
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) y[v] = hn::Mul(x[v], y[v]);
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) StoreUpTo(y[v], values + v * kLanes, count);
}

template <Function kFunction, bool kIsRough = false>
void Follow(const op::Activation activation, float* values, const int64_t* offsets, int64_t count,
            int64_t row_width) {
  constexpr int kTogether = 4;  // One vector's chain of instructions leaves the processor waiting.
  for (int64_t row = 0; row < count;) {
    // Rows that adjoin are one line, which fills the vectors however narrow they are.
    const int64_t start = offsets[row];
    int64_t width = 0;
    for (; row < count && offsets[row] == start + width; ++row) width += row_width;
    float* line = values + start;
    int64_t i = 0;
    for (; i + kTogether * kLanes <= width; i += kTogether * kLanes)
      FollowVectors<kFunction, kIsRough, kTogether>(activation, line + i, kLanes);
    for (; i < width; i += kLanes) FollowVectors<kFunction, kIsRough, 1>(activation, line + i, width - i);
  }
}

void FollowCurve(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
                 int64_t width) {
  static constexpr decltype(&Follow<Function::kClamp>) kLoops[] = {
      Follow<Function::kClamp>, Follow<Function::kLeak>, Follow<Function::kSigmoid>,
      Follow<Function::kTanh>,  Follow<Function::kErf>,  Follow<Function::kErfc>};
  kLoops[static_cast<int>(activation.function)](activation, values, offsets, count, width);
}

void FollowRoughly(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
                   int64_t width) {
  if (activation.kind == op::Activation::Kind::kGelu) {
    if (activation.function == Function::kErf)
      return Follow<Function::kErf, true>(activation, values, offsets, count, width);
    if (activation.function == Function::kErfc)
      return Follow<Function::kErfc, true>(activation, values, offsets, count, width);
  }
  FollowCurve(activation, values, offsets, count, width);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(FollowCurve);
HWY_EXPORT(FollowRoughly);

void Activate(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
              int64_t width) {
  HWY_DYNAMIC_DISPATCH(FollowCurve)(activation, values, offsets, count, width);
}

void ActivateRoughly(const op::Activation& activation, float* values, const int64_t* offsets, int64_t count,
                     int64_t width) {
  HWY_DYNAMIC_DISPATCH(FollowRoughly)(activation, values, offsets, count, width);
}

void ActivateToRows(const op::Activation& activation, float* values, int64_t rows, int64_t stride,
                    int64_t width) {
  constexpr int64_t kStart = 0;
  if (stride == width) return Activate(activation, values, &kStart, 1, rows * width);
  for (int64_t row = 0; row < rows; ++row) Activate(activation, values + row * stride, &kStart, 1, width);
}

}  // namespace runnel::cpu::dense
#endif
