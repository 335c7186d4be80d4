#include "devices/cpu/dense/winograd_guard.h"

#include <limits>
#include <vector>

#include "devices/cpu/dense/weights.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/winograd_guard.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

constexpr int kTaps = 9;

HWY_INLINE float Total(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

// What is known of a vector of output channels. Masses are sums of |weight| / importance.
struct ColumnSurvey {
  // Takes in the nine taps of one input channel, a kernel for each lane.
  HWY_INLINE void Add(const float* taps, int64_t stride, int64_t count, Vector inverse_importance) {
    const Vector zero = hn::Zero(kFloats), one = hn::Set(kFloats, 1);
    Vector kernel = zero, zeros = zero, low = Get(least), high = Get(most), rest = Get(fraction);
    HWY_UNROLL(9)
    for (int tap = 0; tap < kTaps; ++tap) {
      const Vector weight = LoadUpTo(taps + tap * stride, count);
      const Vector mass = hn::Mul(hn::Abs(weight), inverse_importance);
      const Vector scaled = hn::Mul(weight, hn::Set(kFloats, kRoundWeightScale));
      Put(hn::Add(Get(tap_mass[tap]), mass), tap_mass[tap]);
      kernel = hn::Add(kernel, mass);
      zeros = hn::Add(zeros, hn::IfThenElseZero(hn::Eq(weight, zero), one));
      low = hn::Min(low, weight);
      high = hn::Max(high, weight);
      rest = hn::Max(rest, hn::Abs(hn::Sub(scaled, hn::Trunc(scaled))));
    }
    // Rounded weights hold a zero or two by chance. More are a mask.
    kernel = hn::IfThenZeroElse(hn::Gt(zeros, hn::Set(kFloats, 2)), kernel);
    Put(hn::Min(Get(lightest_kernel), kernel), lightest_kernel);
    Put(low, least);
    Put(high, most);
    Put(rest, fraction);
  }

  bool IsEven(int lane, int64_t used_channels) const {
    // Trained filters stay well within both: their lightest tap has a quarter of the mean mass or more, and
    // their lightest kernel a twentieth.
    constexpr float kLeastTap = 1.0F / 16, kLeastKernel = 1.0F / 128;
    constexpr float kSmallest = 0x1p-60F;  // Far from where the transformed weights would be subnormal.
    if (least[lane] == 0 && most[lane] == 0) return true;
    float mass = 0, lightest_tap = tap_mass[0][lane];
    for (const auto& tap : tap_mass) {
      mass += tap[lane];
      lightest_tap = std::min(lightest_tap, tap[lane]);
    }
    return least[lane] < -kSmallest && most[lane] > kSmallest && fraction[lane] > 0 &&
           lightest_tap >= kLeastTap * mass / kTaps &&
           lightest_kernel[lane] >= kLeastKernel * mass / static_cast<float>(used_channels);
  }

  static HWY_INLINE Vector Get(const float* from) { return hn::LoadU(kFloats, from); }
  static HWY_INLINE void Put(Vector x, float* to) { hn::StoreU(x, kFloats, to); }

  float tap_mass[kTaps][kLanes] = {};
  float lightest_kernel[kLanes];
  float least[kLanes] = {}, most[kLanes] = {};
  float fraction[kLanes] = {};  // Zero while all the weights are round.
};

bool Survey(const Matrix& filter, float* importance) {
  // With the inputs that a tile admits, no transformed product overflows.
  constexpr float kLargest = 0x1p30F;
  const int64_t channels = filter.rows / kTaps, stride = channels * filter.row_stride;
  std::vector<ColumnSurvey> columns((filter.columns + kLanes - 1) / kLanes);
  for (ColumnSurvey& survey : columns) std::fill_n(survey.lightest_kernel, kLanes, kLargest);
  std::fill_n(importance, Tiles().Padded(channels), 0.0F);
  int64_t used_channels = 0;
  float heaviest = 0;
  for (int64_t c = 0; c < channels; ++c) {
    const float* taps = filter.data + c * filter.row_stride;
    Vector sum = hn::Zero(kFloats);
    for (int64_t k = 0; k < filter.columns; k += kLanes) {
      Vector kernel = hn::Zero(kFloats);
      HWY_UNROLL(9)
      for (int tap = 0; tap < kTaps; ++tap)
        kernel = hn::Add(kernel, hn::Abs(LoadUpTo(taps + tap * stride + k, filter.columns - k)));
      sum = hn::Add(sum, kernel);
    }
    importance[c] = Total(sum);
    if (!(importance[c] <= kLargest)) return false;
    if (importance[c] == 0) continue;
    ++used_channels;
    heaviest = std::max(heaviest, importance[c]);
    const Vector inverse = hn::Set(kFloats, 1 / importance[c]);
    for (int64_t k = 0; k < filter.columns; k += kLanes)
      columns[k / kLanes].Add(taps + k, stride, filter.columns - k, inverse);
  }
  for (int64_t k = 0; k < filter.columns; ++k) {
    if (!columns[k / kLanes].IsEven(static_cast<int>(k % kLanes), used_channels)) return false;
  }
  for (int64_t c = 0; c < channels && heaviest > 0; ++c) importance[c] /= heaviest;
  return true;
}

bool IsBlank(const float* const* pixels, int count, int64_t channels) {
  Vector sum = hn::Zero(kFloats);
  for (int64_t c = 0; c < channels; c += kLanes) {
    for (int pixel = 0; pixel < count; ++pixel)
      sum = hn::Or(sum, hn::Abs(LoadUpTo(pixels[pixel] + c, channels - c)));
  }
  return hn::AllTrue(kFloats, hn::Eq(sum, hn::Zero(kFloats)));
}

// Inside its rim, a tile is 2x2 blocks of pixels, and each window holds one of them whole. So a window is
// large enough if its block is, and those can be summed in registers.
template <int kSide>
bool Admits(const float* const* pixels, int64_t channels, const float* importance, int rows, int columns) {
  constexpr int kSize = kSide + 2, kAcross = kSide / 2, kBlocks = kAcross * kAcross;
  // Of inputs times their importance: each block's sum of magnitudes and sum of squares, and the tile's.
  Vector sums[4], squares[4], tile_squares = hn::Zero(kFloats);
  HWY_UNROLL(4)
  for (int block = 0; block < 4; ++block) sums[block] = squares[block] = hn::Zero(kFloats);
  for (int64_t c = 0; c < channels; c += kLanes) {
    const auto at = [&](int y, int x) HWY_ATTR { return LoadUpTo(pixels[y * kSize + x] + c, channels - c); };
    const auto plus_square = [](Vector sum, Vector x) HWY_ATTR { return hn::MulAdd(x, x, sum); };
    const Vector weight = hn::LoadU(kFloats, importance + c), weight_squared = hn::Mul(weight, weight);
    Vector top = hn::Zero(kFloats), right = top, bottom = top, left = top;
    HWY_UNROLL(5)
    for (int i = 0; i < kSize - 1; ++i) {
      top = plus_square(top, at(0, i));
      right = plus_square(right, at(i, kSize - 1));
      bottom = plus_square(bottom, at(kSize - 1, i + 1));
      left = plus_square(left, at(i + 1, 0));
    }
    tile_squares =
        hn::MulAdd(hn::Add(hn::Add(top, right), hn::Add(bottom, left)), weight_squared, tile_squares);
    HWY_UNROLL(4)
    for (int block = 0; block < kBlocks; ++block) {
      const int y = 1 + block / kAcross * 2, x = 1 + block % kAcross * 2;
      const Vector p = at(y, x), q = at(y, x + 1), r = at(y + 1, x), s = at(y + 1, x + 1);
      const Vector sum = hn::Add(hn::Add(hn::Abs(p), hn::Abs(q)), hn::Add(hn::Abs(r), hn::Abs(s)));
      const Vector square = plus_square(plus_square(plus_square(hn::Mul(p, p), q), r), s);
      sums[block] = hn::MulAdd(sum, weight, sums[block]);
      squares[block] = hn::MulAdd(square, weight_squared, squares[block]);
    }
  }
  HWY_UNROLL(4)
  for (int block = 0; block < kBlocks; ++block) tile_squares = hn::Add(tile_squares, squares[block]);

  // Rounding errors add as squares do. An input above 2^64, or one that is not finite, shows here too.
  const float tile = Total(tile_squares);
  if (!(tile <= std::numeric_limits<float>::max())) return false;
  constexpr float kSmallest = 0x1p-80F;  // Below this, squares that underflowed may matter.
  if (tile < kSmallest) return IsBlank(pixels, kSize * kSize, channels);
  // A block's sum must be an eighth of the tile's norm. It must also be spread over three inputs or more,
  // since any one or two may meet weights that happen to be tiny.
  constexpr float kShareSquared = 1.0F / 64, kLeastInputs = 2.25F;
  float block_sums[4], block_squares[4];
  SumFour(sums, block_sums);
  SumFour(squares, block_squares);
  bool is_even = true;
  HWY_UNROLL(4)
  for (int block = 0; block < kBlocks; ++block) {
    const bool is_used = block / kAcross * 2 < rows && block % kAcross * 2 < columns;
    const float sum = block_sums[block];
    is_even &= !is_used || sum * sum >= std::max(kShareSquared * tile, kLeastInputs * block_squares[block]);
  }
  return is_even;
}

const WinogradGuard* TargetGuard(int side) {
  static constexpr WinogradGuard kTwo = {Survey, Admits<2>}, kFour = {Survey, Admits<4>};
  return side == 2 ? &kTwo : &kFour;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(TargetGuard);

const WinogradGuard& WinogradGuardFor(int side) { return *HWY_DYNAMIC_DISPATCH(TargetGuard)(side); }

}  // namespace runnel::cpu::dense
#endif
