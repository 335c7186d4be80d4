#include "devices/cpu/dense/byte_rows.h"

#include <cmath>

#include "devices/cpu/dense/byte_codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/byte_rows.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kInts;

inline constexpr hn::CappedTag<float, kRowsAtOnce> kFour;

constexpr float kLeastScale = std::numeric_limits<float>::min();

// Rows that are rounded together, so that they share the loads of the factors. Their runs are whole chunks.
struct RowSet {
  std::array<const float*, kRowsAtOnce> rows;
  Runs runs;
  std::array<uint8_t*, kRowsAtOnce> codes;
  std::array<RowScale*, kRowsAtOnce> scales;
};

// Where a row's byte lies, from its first.
constexpr int64_t OffsetOfByte(int64_t k) { return (k & -kChunk) * kByteBlockRows + (k & (kChunk - 1)); }

// Of each row times the factors. The range holds zero.
struct Extents {
  float low[kRowsAtOnce], high[kRowsAtOnce], shared[kRowsAtOnce];
};

HWY_INLINE Extents ExtentsOf(const RowSet& set, const ByteWeights& b) {
  Vector low[kRowsAtOnce], high[kRowsAtOnce], shared[kRowsAtOnce];
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) low[r] = high[r] = shared[r] = hn::Zero(kFloats);
  for (int64_t run = 0, k = 0; run < set.runs.count; ++run) {
    for (int64_t i = set.runs.offsets[run], end = i + set.runs.length; i < end; i += kLanes, k += kLanes) {
      const Vector factor = hn::LoadU(kFloats, b.factors + k), mean = hn::LoadU(kFloats, b.means + k);
      HWY_UNROLL(4)
      for (int r = 0; r < kRowsAtOnce; ++r) {
        const Vector x = hn::LoadU(kFloats, set.rows[r] + i), scaled = hn::Mul(x, factor);
        low[r] = hn::Min(low[r], scaled);
        high[r] = hn::Max(high[r], scaled);
        shared[r] = hn::MulAdd(x, mean, shared[r]);
      }
    }
  }
  Extents extents;
  ReduceFour(
      low, [](auto x, auto y) HWY_ATTR { return hn::Min(x, y); }, extents.low);
  ReduceFour(
      high, [](auto x, auto y) HWY_ATTR { return hn::Max(x, y); }, extents.high);
  SumFour(shared, extents.shared);
  return extents;
}

// Rounds four vectors to the nearest bytes.
HWY_INLINE void StoreBytes(const Vector (&x)[4], [[maybe_unused]] uint8_t flip, uint8_t* to) {
#if HWY_TARGET <= HWY_AVX3
  const __m512i mixed =
      _mm512_packus_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(x[0].raw), _mm512_cvtps_epi32(x[1].raw)),
                          _mm512_packs_epi32(_mm512_cvtps_epi32(x[2].raw), _mm512_cvtps_epi32(x[3].raw)));
  // Packing works within each 128 bits.
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, mixed));
#elif HWY_TARGET == HWY_AVX2
  const __m256i mixed =
      _mm256_packus_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(x[0].raw), _mm256_cvtps_epi32(x[1].raw)),
                          _mm256_packs_epi32(_mm256_cvtps_epi32(x[2].raw), _mm256_cvtps_epi32(x[3].raw)));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  const hn::Rebind<uint8_t, Floats> d;
  for (int v = 0; v < 4; ++v)
    hn::StoreU(hn::Xor(hn::DemoteTo(d, hn::NearestInt(x[v])), hn::Set(d, flip)), d, to + v * kLanes);
#endif
}

HWY_INLINE bool IsOnGrid(const float* row, const Runs& runs, float step) {
  const Vector inverse = hn::Set(kFloats, 1 / step);
  auto fits = hn::Eq(inverse, inverse);
  for (int64_t run = 0; run < runs.count; ++run) {
    for (int64_t i = 0; i < runs.length; i += kLanes) {
      const Vector x = hn::LoadU(kFloats, row + runs.offsets[run] + i);
      const Vector error = hn::NegMulAdd(hn::Round(hn::Mul(x, inverse)), hn::Set(kFloats, step), x);
      fits = hn::And(fits, hn::Le(hn::Abs(error), hn::Mul(hn::Abs(x), hn::Set(kFloats, kGridTolerance))));
    }
  }
  return hn::AllTrue(kFloats, fits);
}

// What takes each row's numbers to their codes: code = number * factor * inverse + zero.
struct Mapping {
  float inverse[kRowsAtOnce], zero[kRowsAtOnce];
};

HWY_INLINE bool MapToBytes(const RowSet& set, const ByteWeights& b, float step, Mapping& mapping) {
  constexpr float kSteps = 255;
  const auto [low, high, shared] = ExtentsOf(set, b);
  for (int r = 0; r < kRowsAtOnce && step > 0; ++r) {
    if (!std::isnan(shared[r]) &&
        !(high[r] - low[r] < (kSteps + 0.5F) * step && IsOnGrid(set.rows[r], set.runs, step)))
      return false;
  }
  float scales[kRowsAtOnce];
  for (size_t r = 0; r < kRowsAtOnce; r += hn::MaxLanes(kFour)) {
    const auto lowest = hn::LoadU(kFour, low + r), part = hn::Set(kFour, 1 / kSteps);
    const auto span = hn::MulSub(hn::LoadU(kFour, high + r), part, hn::Mul(lowest, part));
    const auto scale = step > 0 ? hn::Set(kFour, step) : hn::Max(span, hn::Set(kFour, kLeastScale));
    const auto inverse = hn::Div(hn::Set(kFour, 1), scale);
    hn::StoreU(scale, kFour, scales + r);
    hn::StoreU(inverse, kFour, mapping.inverse + r);
    hn::StoreU(hn::Round(hn::Mul(hn::Neg(lowest), inverse)), kFour, mapping.zero + r);
  }
  const auto flip = static_cast<float>(b.tiles->flip);
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r)
    *set.scales[r] = {scales[r], mapping.zero[r] - flip, shared[r] + 0 * shared[r]};
  return true;
}

HWY_INLINE void RoundToBytes(const RowSet set, const ByteWeights& b, const Mapping& mapping) {
  const uint8_t flip = b.tiles->flip;
  Vector inverse[kRowsAtOnce], zero[kRowsAtOnce];
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) {
    inverse[r] = hn::Set(kFloats, mapping.inverse[r]);
    zero[r] = hn::Set(kFloats, mapping.zero[r]);
  }
  const float* const factors = b.factors;
  for (int64_t run = 0, k = 0; run < set.runs.count; ++run) {
    for (int64_t i = set.runs.offsets[run], end = i + set.runs.length; i < end;
         i += 4 * kLanes, k += 4 * kLanes) {
      Vector factor[4], x[4];
      HWY_UNROLL(4)
      for (int v = 0; v < 4; ++v) factor[v] = hn::LoadU(kFloats, factors + k + v * kLanes);
      HWY_UNROLL(4)
      for (int r = 0; r < kRowsAtOnce; ++r) {
        HWY_UNROLL(4)
        for (int v = 0; v < 4; ++v)
          x[v] = hn::MulAdd(hn::Mul(hn::LoadU(kFloats, set.rows[r] + i + v * kLanes), factor[v]), inverse[r],
                            zero[r]);
        StoreBytes(x, flip, set.codes[r] + OffsetOfByte(k));
      }
    }
  }
}

// Rounds two vectors to the nearest int16.
HWY_INLINE void StoreShorts(Vector a, Vector b, uint8_t* to) {
#if HWY_TARGET <= HWY_AVX3
  const __m512i mixed = _mm512_packs_epi32(_mm512_cvtps_epi32(a.raw), _mm512_cvtps_epi32(b.raw));
  _mm512_storeu_si512(to, _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed));
#else
  const hn::Rebind<int16_t, Floats> d;
  hn::StoreU(hn::DemoteTo(d, hn::NearestInt(a)), d, reinterpret_cast<int16_t*>(to));
  hn::StoreU(hn::DemoteTo(d, hn::NearestInt(b)), d, reinterpret_cast<int16_t*>(to) + kLanes);
#endif
}

// Of two magnitudes. Compared as whole numbers, a NaN is larger than any other.
struct Larger {
  template <class V>
  HWY_INLINE V operator()(V x, V y) const {
    const hn::DFromV<V> d;
    const hn::RebindToSigned<decltype(d)> bits;
    return hn::BitCast(d, hn::Max(hn::BitCast(bits, x), hn::BitCast(bits, y)));
  }
};
inline constexpr Larger kLarger;

HWY_INLINE void MapToShorts(const RowSet& set, Mapping& mapping) {
  Vector largest[kRowsAtOnce];
  HWY_UNROLL(4)
  for (Vector& x : largest) x = hn::Zero(kFloats);
  for (int64_t run = 0; run < set.runs.count; ++run) {
    for (int64_t i = set.runs.offsets[run], end = i + set.runs.length; i < end; i += kLanes) {
      HWY_UNROLL(4)
      for (int r = 0; r < kRowsAtOnce; ++r)
        largest[r] = kLarger(largest[r], hn::Abs(hn::LoadU(kFloats, set.rows[r] + i)));
    }
  }
  float reach[kRowsAtOnce];
  ReduceFour(largest, kLarger, reach);
  float scales[kRowsAtOnce], poisons[kRowsAtOnce];
  for (size_t r = 0; r < kRowsAtOnce; r += hn::MaxLanes(kFour)) {
    const auto most = hn::LoadU(kFour, reach + r), poison = hn::Mul(most, hn::Zero(kFour));
    const auto scale =
        hn::Max(hn::Mul(most, hn::Set(kFour, 1.0F / kLargestShort)), hn::Set(kFour, kLeastScale));
    hn::StoreU(hn::Div(hn::Set(kFour, 1), scale), kFour, mapping.inverse + r);
    hn::StoreU(hn::Add(scale, poison), kFour, scales + r);
    hn::StoreU(poison, kFour, poisons + r);
  }
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) *set.scales[r] = {scales[r], 0, poisons[r]};
}

HWY_INLINE void RoundToShorts(const RowSet set, const Mapping& mapping) {
  Vector inverse[kRowsAtOnce];
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) inverse[r] = hn::Set(kFloats, mapping.inverse[r]);
  for (int64_t run = 0, k = 0; run < set.runs.count; ++run) {
    for (int64_t i = set.runs.offsets[run], end = i + set.runs.length; i < end;
         i += 2 * kLanes, k += 4 * kLanes) {
      HWY_UNROLL(4)
      for (int r = 0; r < kRowsAtOnce; ++r) {
        StoreShorts(hn::Mul(hn::LoadU(kFloats, set.rows[r] + i), inverse[r]),
                    hn::Mul(hn::LoadU(kFloats, set.rows[r] + i + kLanes), inverse[r]),
                    set.codes[r] + OffsetOfByte(k));
      }
    }
  }
}

HWY_INLINE bool RoundSet(const RowSet& set, const ByteWeights& b, float step) {
  Mapping mapping;
  if (b.coding == Coding::kShorts) {
    MapToShorts(set, mapping);
    RoundToShorts(set, mapping);
    return true;
  }
  if (!MapToBytes(set, b, step, mapping)) return false;
  RoundToBytes(set, b, mapping);
  return true;
}

bool Quantize(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
              float step, float* scratch, const ByteRows& rows) {
  const bool has_whole_chunks = runs.length * b.term_bytes() % kChunk == 0;
  const int64_t length = b.padded_depth();
  RowSet set{.runs = has_whole_chunks ? runs : Runs{.length = length}};
  for (int64_t first = 0; first < std::ssize(offsets); first += kRowsAtOnce) {
    HWY_UNROLL(4)
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (first + r >= std::ssize(offsets)) {
        set.rows[r] = set.rows[0];
      } else if (has_whole_chunks) {
        set.rows[r] = a + offsets[first + r];
      } else {
        float* to = scratch + r * length;
        set.rows[r] = to;
        for (int64_t run = 0; run < runs.count; ++run)
          to = std::copy_n(a + offsets[first + r] + runs.offsets[run], runs.length, to);
        std::fill_n(to, length - b.depth, 0.0F);
      }
      set.codes[r] = rows.bytes + ByteRowOffset(first, rows.row_bytes) + r * kChunk;
      set.scales[r] = rows.scales + first + r;
    }
    if (!RoundSet(set, b, step)) return false;
  }
  return true;
}

bool QuantizeEach(const float* a, const ByteWeights& b, std::span<const ByteRows> matrices, int64_t row) {
  const int64_t length = b.padded_depth(), place = ByteRowOffset(row, b.row_bytes());
  RowSet set{.runs = {.length = length}};
  for (int64_t first = 0; first < std::ssize(matrices); first += kRowsAtOnce) {
    HWY_UNROLL(4)
    for (int r = 0; r < kRowsAtOnce; ++r) {
      set.rows[r] = a + (first + r) * length;
      set.codes[r] = matrices[first + r].bytes + place;
      set.scales[r] = matrices[first + r].scales + row;
    }
    RoundSet(set, b, 0);
  }
  return std::ranges::none_of(matrices,
                              [=](const ByteRows& matrix) { return std::isnan(matrix.scales[row].shared); });
}

float QuantizeBand(const float* a, const Runs& runs, int64_t stride, uint8_t* codes) {
  Vector largest = hn::Zero(kFloats);
  for (int64_t run = 0; run < runs.count; ++run) {
    for (int64_t i = 0; i < runs.length; i += kLanes)
      largest = kLarger(largest, hn::Abs(LoadUpTo(a + runs.offsets[run] + i, runs.length - i)));
  }
  const float reach = hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, hn::BitCast(kInts, largest))));
  const float scale = std::max(reach * (1.0F / kLargestShort), kLeastScale);
  const Vector inverse = hn::Set(kFloats, 1 / scale);
  for (int64_t run = 0; run < runs.count; ++run) {
    const float* const from = a + runs.offsets[run];
    for (int64_t i = 0, left = runs.length; left > 0; i += 2 * kLanes, left -= 2 * kLanes) {
      const Vector second = left > kLanes ? LoadUpTo(from + i + kLanes, left - kLanes) : hn::Zero(kFloats);
      StoreShorts(hn::Mul(LoadUpTo(from + i, left), inverse), hn::Mul(second, inverse),
                  codes + run * stride + 2 * i);
    }
  }
  return scale + 0 * reach;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(Quantize);
HWY_EXPORT(QuantizeEach);
HWY_EXPORT(QuantizeBand);

bool QuantizeRows(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
                  float step, float* scratch, const ByteRows& rows) {
  return HWY_DYNAMIC_DISPATCH(Quantize)(a, offsets, runs, b, step, scratch, rows);
}

float QuantizeTogether(const float* a, const Runs& runs, int64_t stride, uint8_t* codes) {
  return HWY_DYNAMIC_DISPATCH(QuantizeBand)(a, runs, stride, codes);
}

bool QuantizeAcross(const float* a, const ByteWeights& b, std::span<const ByteRows> matrices, int64_t row) {
  return HWY_DYNAMIC_DISPATCH(QuantizeEach)(a, b, matrices, row);
}

}  // namespace runnel::cpu::dense
#endif
