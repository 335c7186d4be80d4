#include "devices/cpu/dense/byte_codes.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/byte_codes.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kInts;
using Ints = hn::Vec<decltype(kInts)>;

// One vector of a group's columns, with zeros below the last row.
struct Columns {
  HWY_INLINE Vector operator[](int64_t k) const {
    return k < group.depth ? hn::LoadU(kFloats, group.data + k * group.stride + first) : hn::Zero(kFloats);
  }

  const FloatGroup& group;
  int64_t first;
};

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector QuotientOrZero(Vector a, Vector b) {
  return hn::IfThenZeroElse(hn::Eq(b, Splat(0)), hn::Div(a, b));
}

void AddMoments(const FloatGroup& group, double* sums, double* squares) {
  for (int64_t k = 0; k < group.depth; ++k) {
    Vector sum = Splat(0), square = Splat(0);
    for (int64_t j = 0; j < group.stride; j += kLanes) {
      const Vector x = Columns{group, j}[k];
      sum = hn::Add(sum, x);
      square = hn::MulAdd(x, x, square);
    }
    sums[k] += hn::GetLane(hn::SumOfLanes(kFloats, sum));
    squares[k] += hn::GetLane(hn::SumOfLanes(kFloats, square));
  }
}

void EvenOutRows(const FloatGroup& group, const float* factors, const float* means) {
  for (int64_t k = 0; k < group.depth; ++k) {
    const Vector mean = Splat(means != nullptr ? means[k] : 0), inverse = Splat(1 / factors[k]);
    for (int64_t j = 0; j < group.width; j += kLanes)
      StoreUpTo(hn::Mul(hn::Sub(Columns{group, j}[k], mean), inverse), group.data + k * group.stride + j,
                group.width - j);
  }
}

// The finest step with which the codes keep to kMaxPairSum, on any processor, so that all have the same sums.
// It is NaN if a weight is not finite.
HWY_INLINE Vector StepOf(const Columns& columns) {
  Vector largest = Splat(0), poison = Splat(0);
  for (int64_t k = 0; k < columns.group.depth; k += 2) {
    const Vector a = columns[k], b = columns[k + 1], pair = hn::Add(a, b);
    largest = hn::Max(largest, hn::Max(hn::Abs(pair), hn::Max(hn::Abs(a), hn::Abs(b))));
    poison = hn::MulAdd(pair, Splat(0), poison);
  }
  // Each rounding adds less than one.
  return hn::MulAdd(largest, Splat(1.0F / (kMaxPairSum - 2)), poison);
}

double SumErrors(const FloatGroup& group) {
  Vector total = Splat(0);
  for (int64_t j = 0; j < group.stride; j += kLanes) {
    const Columns columns{group, j};
    const Vector step = StepOf(columns), inverse = QuotientOrZero(Splat(1), step);
    Vector errors = Splat(0), squares = Splat(0);
    for (int64_t k = 0; k < group.depth; ++k) {
      const Vector x = hn::Mul(columns[k], inverse), error = hn::Sub(hn::Round(x), x);
      errors = hn::MulAdd(error, error, errors);
      squares = hn::MulAdd(x, x, squares);
    }
    total = hn::Add(total, QuotientOrZero(errors, squares));
  }
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

// Rounds the rows `first`, `first + stride` and so on to whole steps in place, or leaves what that loses.
// Inputs that are alike, as a channel's neighbouring pixels are, would add up the errors of their weights. So
// the threshold moves until those errors cancel, which changes only the roundings that were nearly ties.
HWY_INLINE void RoundEvenly(const Columns& columns, Vector step, const float* factors, int64_t first,
                            int64_t stride, bool keeps_errors) {
  constexpr int kRounds = 5;
  const FloatGroup& group = columns.group;
  const Vector inverse = QuotientOrZero(Splat(1), step);
  // The errors of n roundings cancel within a shift of a few times 1 / sqrt(12 n).
  float reach =
      std::min(0.25F, 0.5F / std::sqrt(static_cast<float>(group.depth) / static_cast<float>(stride)));
  Vector shift = Splat(0), best_shift = shift, best_error = Splat(INFINITY);
  for (int round = 0; round < kRounds; ++round, reach /= 2) {
    Vector error = Splat(0);
    for (int64_t k = first; k < group.depth; k += stride) {
      const Vector x = hn::Mul(columns[k], inverse);
      error = hn::MulAdd(hn::Sub(hn::Round(hn::Add(x, shift)), x), Splat(factors[k]), error);
    }
    best_shift = hn::IfThenElse(hn::Lt(hn::Abs(error), best_error), shift, best_shift);
    best_error = hn::Min(hn::Abs(error), best_error);
    shift = hn::Sub(shift, hn::CopySignToAbs(Splat(reach), error));
  }
  for (int64_t k = first; k < group.depth; k += stride) {
    const Vector rounded = hn::Mul(hn::Round(hn::MulAdd(columns[k], inverse, best_shift)), step);
    hn::StoreU(keeps_errors ? hn::Mul(hn::Sub(columns[k], rounded), Splat(factors[k])) : rounded, kFloats,
               group.data + k * group.stride + columns.first);
  }
}

// Returns the step.
HWY_INLINE Vector RoundToBytes(const Columns& columns, const float* factors, int64_t taps,
                               bool keeps_errors) {
  const Vector step = StepOf(columns);
  const int64_t stride = taps > 1 ? columns.group.depth / taps : 1;
  for (int64_t first = 0; first < stride; ++first)
    RoundEvenly(columns, step, factors, first, stride, keeps_errors);
  return step;
}

void KeepErrors(const FloatGroup& group, const float* factors, int64_t taps) {
  EvenOutRows(group, factors, nullptr);
  for (int64_t j = 0; j < group.stride; j += kLanes)
    RoundToBytes({group, j}, factors, taps, /*keeps_errors=*/true);
}

// The finest step with which no sum can overflow. It is NaN if a weight is not finite.
HWY_INLINE Vector ShortStepOf(const Columns& columns) {
  Vector largest = Splat(0), total = Splat(0);
  for (int64_t k = 0; k < columns.group.depth; ++k) {
    largest = hn::Max(largest, hn::Abs(columns[k]));
    total = hn::Add(total, hn::Abs(columns[k]));
  }
  // Each rounding adds less than one.
  const int64_t room = INT32_MAX / (kLargestShort + 1) - columns.group.depth;
  const Vector step = hn::Max(hn::Mul(largest, Splat(1.0F / (INT16_MAX - 1))),
                              hn::Mul(total, Splat(1 / static_cast<float>(room))));
  return hn::MulAdd(total, Splat(0), hn::Max(step, Splat(std::numeric_limits<float>::min())));
}

// Fills so many bytes of each column with codes of kBits, and returns their sums. `stride` is in words.
template <int kBits>
HWY_INLINE Vector EncodeWords(const Columns& columns, Vector step, Vector offset, int64_t bytes,
                              int32_t* words, int64_t stride) {
  constexpr int kCodes = 32 / kBits;
  const Vector inverse = QuotientOrZero(Splat(1), step);
  Ints sum = hn::Zero(kInts);
  for (int64_t k = 0; k < bytes / 4 * kCodes; k += kCodes, words += stride) {
    Ints word = hn::Zero(kInts);
    for (int i = 0; i < kCodes && k + i < columns.group.depth; ++i) {
      const Ints code = hn::NearestInt(hn::Mul(hn::Sub(columns[k + i], offset), inverse));
      word = hn::Or(word, hn::ShiftLeftSame(hn::And(code, hn::Set(kInts, (1 << kBits) - 1)), kBits * i));
      sum = hn::Add(sum, code);
    }
    hn::StoreU(word, kInts, words);
  }
  return hn::ConvertTo(kFloats, sum);
}

// The nearest of kNibbleValues to each half from -kReach to kReach: its value times 16, plus its position.
constexpr int kReach = 64;
constexpr auto kNearestNibbles = [] {
  std::array<int32_t, 4 * kReach + 1> table{};
  for (int half = 0, nearest = 0; half < std::ssize(table); ++half) {
    while (nearest < 15 && kNibbleValues[nearest] + kNibbleValues[nearest + 1] < half - 2 * kReach) ++nearest;
    table[half] = kNibbleValues[nearest] * 16 + nearest;
  }
  return table;
}();

HWY_INLINE Ints NearestNibble(Vector x) {
  const Ints half = hn::NearestInt(hn::MulAdd(x, Splat(2), Splat(2 * kReach + 0.5F)));
  return hn::GatherIndex(kInts, kNearestNibbles.data(),
                         hn::Min(hn::Max(half, hn::Zero(kInts)), hn::Set(kInts, 4 * kReach)));
}
HWY_INLINE Vector ValueOf(Ints nibble) { return hn::ConvertTo(kFloats, hn::ShiftRight<4>(nibble)); }

// As a bfloat16. It is the best, by least squares, of a few about the one that gives the largest weight the
// lowest value.
HWY_INLINE Vector BlockScale(const Columns& columns, int64_t first) {
  Vector largest = Splat(0), poison = Splat(0);
  for (int64_t k = first; k < first + kNibbleBlock; ++k) {
    largest = hn::IfThenElse(hn::Gt(hn::Abs(columns[k]), hn::Abs(largest)), columns[k], largest);
    poison = hn::MulAdd(columns[k], Splat(0), poison);
  }
  Vector best_scale = Splat(0), best_gain = Splat(0);
  for (const float reach : {-70.0F, -67.0F, -64.0F, -61.0F, -58.0F}) {
    const Vector inverse = QuotientOrZero(Splat(reach), largest);
    Vector products = Splat(0), squares = Splat(0);
    for (int64_t k = first; k < first + kNibbleBlock; ++k) {
      const Vector value = ValueOf(NearestNibble(hn::Mul(columns[k], inverse)));
      products = hn::MulAdd(value, columns[k], products);
      squares = hn::MulAdd(value, value, squares);
    }
    const Vector scale = QuotientOrZero(products, squares), gain = hn::Mul(scale, products);
    best_scale = hn::IfThenElse(hn::Ge(gain, best_gain), scale, best_scale);
    best_gain = hn::Max(gain, best_gain);
  }
  const Ints bits = hn::Add(hn::BitCast(kInts, best_scale), hn::Set(kInts, 0x8000));
  return hn::Add(hn::BitCast(kFloats, hn::And(bits, hn::Set(kInts, ~0xFFFF))), poison);
}

// Returns the sums of the values that the codes stand for.
HWY_INLINE Vector EncodeNibbles(const Columns& columns, int64_t depth, int32_t* words, int64_t stride) {
  Vector sum = Splat(0);
  for (int64_t chunk = 0; chunk < depth; chunk += kChunk, words += stride) {
    const Vector scales[] = {BlockScale(columns, chunk), BlockScale(columns, chunk + kNibbleBlock)};
    for (int64_t k = 0; k < kChunk; k += 8, words += stride) {
      const Vector scale = scales[k / kNibbleBlock], inverse = QuotientOrZero(Splat(1), scale);
      Ints word = hn::Zero(kInts);
      Vector values = Splat(0);
      for (int i = 0; i < 8; ++i) {
        const Ints nibble = NearestNibble(hn::Mul(columns[chunk + k + i], inverse));
        word = hn::Or(word, hn::ShiftLeftSame(hn::And(nibble, hn::Set(kInts, 0xF)), i % 4 * 8 + i / 4 * 4));
        values = hn::Add(values, ValueOf(nibble));
      }
      hn::StoreU(word, kInts, words);
      sum = hn::MulAdd(values, scale, sum);
    }
    const Ints low = hn::And(hn::ShiftRight<16>(hn::BitCast(kInts, scales[0])), hn::Set(kInts, 0xFFFF));
    hn::StoreU(hn::Or(low, hn::BitCast(kInts, scales[1])), kInts, words);
  }
  return sum;
}

void EncodeGroup(const FloatGroup& group, const ByteWeights& layout, const CodedGroup& coded) {
  const int64_t width = layout.tiles->width;
  if (group.width < kGroupColumns) std::fill_n(coded.codes, kGroupColumns * layout.column_bytes(), 0);
  for (int64_t j = 0; j < group.stride; j += kLanes) {
    const Columns columns{group, j};
    int32_t* const words =
        reinterpret_cast<int32_t*>(coded.codes + j / width * width * layout.column_bytes()) + j % width;
    const Coding coding = layout.coding;
    const Vector step = coding == Coding::kBytes
                            ? RoundToBytes(columns, layout.factors, layout.taps, /*keeps_errors=*/false)
                        : coding == Coding::kShorts ? ShortStepOf(columns)
                                                    : hn::LoadU(kFloats, coded.scales + j);
    hn::StoreU(step, kFloats, coded.scales + j);
    const Vector offset = coding == Coding::kExact ? hn::LoadU(kFloats, coded.offsets + j) : Splat(0);
    const int64_t bytes = layout.tile_depth();
    const Vector sums = coding == Coding::kNibbles ? EncodeNibbles(columns, bytes, words, width)
                        : coding == Coding::kShorts
                            ? EncodeWords<16>(columns, step, offset, bytes, words, width)
                            : EncodeWords<8>(columns, step, offset, bytes, words, width);
    hn::StoreU(sums, kFloats, coded.sums + j);
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(AddMoments);
HWY_EXPORT(EvenOutRows);
HWY_EXPORT(SumErrors);
HWY_EXPORT(KeepErrors);
HWY_EXPORT(EncodeGroup);

void AddRowMoments(const FloatGroup& group, double* sums, double* squares) {
  HWY_DYNAMIC_DISPATCH(AddMoments)(group, sums, squares);
}
void EvenOut(const FloatGroup& group, const float* factors, const float* means) {
  HWY_DYNAMIC_DISPATCH(EvenOutRows)(group, factors, means);
}
double SumOfRelativeErrors(const FloatGroup& group) { return HWY_DYNAMIC_DISPATCH(SumErrors)(group); }
void KeepRoundingErrors(const FloatGroup& group, const float* factors, int64_t taps) {
  HWY_DYNAMIC_DISPATCH(KeepErrors)(group, factors, taps);
}
void Encode(const FloatGroup& group, const ByteWeights& layout, const CodedGroup& coded) {
  HWY_DYNAMIC_DISPATCH(EncodeGroup)(group, layout, coded);
}

}  // namespace runnel::cpu::dense
#endif
