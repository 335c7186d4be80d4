#include "devices/cpu/dense/scores.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/scores.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

HWY_INLINE hn::Mask<Floats> LoadCondition(const bool* from, bool repeats, int64_t count) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> ints;
  auto values = hn::Set(bytes, static_cast<uint8_t>(*from));
  if (!repeats && count >= kLanes) {
    values = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from));
  } else if (!repeats) {
    uint8_t lanes[kLanes] = {};
    std::copy_n(from, count, lanes);
    values = hn::LoadU(bytes, lanes);
  }
  return hn::RebindMask(kFloats, hn::Gt(hn::PromoteTo(ints, values), hn::Zero(ints)));
}

HWY_INLINE Vector Adjust(Adjustment adjustment, Vector score, Vector operand, const bool* condition,
                         bool repeats, int64_t count) {
  if (adjustment == Adjustment::kAdd) return hn::Add(score, operand);
  if (adjustment == Adjustment::kMultiply) return hn::Mul(score, operand);
  if (adjustment == Adjustment::kSubtract) return hn::Sub(score, operand);
  if (adjustment == Adjustment::kDivide) return hn::Div(score, operand);
  const hn::Mask<Floats> holds = LoadCondition(condition, repeats, count);
  return adjustment == Adjustment::kReplaceIf ? hn::IfThenElse(holds, operand, score)
                                              : hn::IfThenElse(holds, score, operand);
}

template <Adjustment kAdjustment>
void AdjustEach(Broadcasted<float> operand, Broadcasted<bool> condition, int64_t rows, int64_t columns,
                float* scores) {
  const int64_t whole = columns & -kLanes;
  for (int64_t row = 0; row < rows; ++row, scores += columns) {
    const float* operands = operand.data + row * operand.row_stride;
    const bool* conditions = condition.data + row * condition.row_stride;
    const Vector first = hn::Set(kFloats, *operands);
    const auto adjust = [&](int64_t i, int64_t count) HWY_ATTR {
      const Vector other = operand.repeats ? first : LoadUpTo(operands + i, count);
      const Vector score = Adjust(kAdjustment, LoadUpTo(scores + i, count), other,
                                  conditions + (condition.repeats ? 0 : i), condition.repeats, count);
      StoreUpTo(score, scores + i, count);
    };
    for (int64_t i = 0; i < whole; i += kLanes) adjust(i, kLanes);
    if (whole < columns) adjust(whole, columns - whole);
  }
}

void AdjustRows(Adjustment adjustment, Broadcasted<float> operand, Broadcasted<bool> condition, int64_t rows,
                int64_t columns, float* scores) {
  using enum op::Attention::Step::Kind;
  const auto adjust = adjustment == kAdd         ? AdjustEach<kAdd>
                      : adjustment == kMultiply  ? AdjustEach<kMultiply>
                      : adjustment == kSubtract  ? AdjustEach<kSubtract>
                      : adjustment == kDivide    ? AdjustEach<kDivide>
                      : adjustment == kReplaceIf ? AdjustEach<kReplaceIf>
                                                 : AdjustEach<kReplaceUnless>;
  adjust(operand, condition, rows, columns, scores);
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(AdjustRows);

void AdjustScores(Adjustment adjustment, Broadcasted<float> operand, Broadcasted<bool> condition,
                  int64_t rows, int64_t columns, float* scores) {
  HWY_DYNAMIC_DISPATCH(AdjustRows)(adjustment, operand, condition, rows, columns, scores);
}

}  // namespace runnel::cpu::dense
#endif
