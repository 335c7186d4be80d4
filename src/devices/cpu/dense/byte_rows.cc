#include "devices/cpu/dense/byte_rows.h"

#include <cmath>

#include "core/shapes.h"
#include "devices/cpu/dense/byte_codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/byte_rows.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kInts;

// Rows that are rounded together, so that they share the loads of the factors. Their runs are whole chunks.
struct RowSet {
  std::array<const float*, kRowsAtOnce> rows;
  Runs runs;
};

// Of a row times the factors. The range holds zero.
struct Extent {
  float low, high, shared;
};

HWY_INLINE std::array<Extent, kRowsAtOnce> ExtentsOf(const RowSet& set, const ByteWeights& b) {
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
  std::array<Extent, kRowsAtOnce> extents;
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) {
    extents[r] = {hn::GetLane(hn::MinOfLanes(kFloats, low[r])), hn::GetLane(hn::MaxOfLanes(kFloats, high[r])),
                  hn::GetLane(hn::SumOfLanes(kFloats, shared[r]))};
  }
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

HWY_INLINE bool QuantizeSet(const RowSet set, const ByteWeights& b, float step, RowScale* scales,
                            uint8_t* bytes) {
  constexpr float kSteps = 255, kLeastScale = std::numeric_limits<float>::min();
  const std::array<Extent, kRowsAtOnce> extents = ExtentsOf(set, b);
  const uint8_t flip = b.tiles->flip;
  Vector inverse[kRowsAtOnce], zero[kRowsAtOnce];
  HWY_UNROLL(4)
  for (int r = 0; r < kRowsAtOnce; ++r) {
    const auto [low, high, shared] = extents[r];
    const float scale = step > 0 ? step : std::max(high * (1 / kSteps) - low * (1 / kSteps), kLeastScale);
    if (step > 0 && !std::isnan(shared) &&
        !(high - low < (kSteps + 0.5F) * step && IsOnGrid(set.rows[r], set.runs, step)))
      return false;
    inverse[r] = hn::Set(kFloats, 1 / scale);
    zero[r] = hn::Round(hn::Mul(hn::Set(kFloats, -low), inverse[r]));
    scales[r] = {scale, hn::GetLane(zero[r]) - static_cast<float>(flip), shared + 0 * shared};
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
        StoreBytes(x, flip, bytes + (k & -kChunk) * kByteBlockRows + r * kChunk + (k & (kChunk - 1)));
      }
    }
  }
  return true;
}

bool Quantize(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
              float step, float* scratch, const ByteRows& rows) {
  const bool has_whole_chunks = runs.length % kChunk == 0;
  RowSet set{.runs = has_whole_chunks ? runs : Runs{.length = rows.row_bytes}};
  for (int64_t first = 0; first < std::ssize(offsets); first += kRowsAtOnce) {
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (first + r >= std::ssize(offsets)) {
        set.rows[r] = set.rows[0];
      } else if (has_whole_chunks) {
        set.rows[r] = a + offsets[first + r];
      } else {
        float* to = scratch + r * rows.row_bytes;
        set.rows[r] = to;
        for (int64_t run = 0; run < runs.count; ++run)
          to = std::copy_n(a + offsets[first + r] + runs.offsets[run], runs.length, to);
        std::fill_n(to, rows.row_bytes - b.depth, 0.0F);
      }
    }
    if (!QuantizeSet(set, b, step, rows.scales + first, rows.bytes + ByteRowOffset(first, rows.row_bytes)))
      return false;
  }
  return true;
}

// result = (sum - zero * sums) * scale * scales + shared * offsets + bias, with the epilogue's steps folded
// in.
struct alignas(64) ColumnTerms {
  std::array<float, kGroupColumns> scales, offsets, bias;
};

HWY_INLINE void FoldColumns(const ByteWeights& b, const Epilogue& epilogue, int64_t column, int64_t width,
                            ColumnTerms& terms) {
  for (int64_t j = 0; j < width; j += kLanes) {
    Vector factor = hn::Set(kFloats, 1), bias = hn::Zero(kFloats);
    for (const ColumnStep& step : epilogue.steps.list) {
      const Vector value = LoadUpTo(step.values.data() + epilogue.steps.first_column + column + j, width - j);
      if (step.kind == ColumnStep::Kind::kAdd) {
        bias = hn::Add(bias, value);
      } else {
        for (Vector* term : {&factor, &bias})
          *term = step.kind == ColumnStep::Kind::kMultiply ? hn::Mul(*term, value) : hn::Div(*term, value);
      }
    }
    if (epilogue.bias != nullptr) bias = hn::Add(bias, LoadUpTo(epilogue.bias + column + j, width - j));
    hn::Store(hn::Mul(hn::LoadU(kFloats, b.scales + column + j), factor), kFloats, &terms.scales[j]);
    hn::Store(hn::Mul(hn::LoadU(kFloats, b.offsets + column + j), factor), kFloats, &terms.offsets[j]);
    hn::Store(bias, kFloats, &terms.bias[j]);
  }
}

// One group's sums, and where their results go.
struct Sums {
  const float* data;
  const RowScale* scales;
  int64_t rows, width;
  const float* column_sums;
  const float* residual;  // May be null.
  float* out;
  int64_t stride;
  Bounds bounds;
};

// Columns from `j` on, whose terms stay in registers. The last vector may be short.
template <bool kAreFloats, int kVectors>
HWY_INLINE void FinishVectors(const Sums sums, const ColumnTerms& terms, int64_t j) {
  Vector column_sums[kVectors], scales[kVectors], offsets[kVectors], bias[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    column_sums[v] = hn::LoadU(kFloats, sums.column_sums + j + v * kLanes);
    scales[v] = hn::Load(kFloats, &terms.scales[j + v * kLanes]);
    offsets[v] = hn::Load(kFloats, &terms.offsets[j + v * kLanes]);
    bias[v] = hn::Load(kFloats, &terms.bias[j + v * kLanes]);
  }
  const Vector low = hn::Set(kFloats, sums.bounds.low), high = hn::Set(kFloats, sums.bounds.high);
  const int64_t count = kVectors > 1 ? kLanes : sums.width - j;
  for (int64_t row = 0; row < sums.rows; ++row) {
    const RowScale scale = sums.scales[row];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      Vector x = hn::Load(kFloats, sums.data + row * kGroupColumns + j + v * kLanes);
      if constexpr (!kAreFloats) x = hn::ConvertTo(kFloats, hn::BitCast(kInts, x));
      x = hn::Mul(hn::NegMulAdd(hn::Set(kFloats, scale.zero), column_sums[v], x),
                  hn::Set(kFloats, scale.scale));
      x = hn::Add(hn::MulAdd(x, scales[v], hn::Mul(hn::Set(kFloats, scale.shared), offsets[v])), bias[v]);
      const int64_t place = row * sums.stride + j + v * kLanes;
      if (sums.residual != nullptr) x = hn::Add(x, LoadUpTo(sums.residual + place, count));
      StoreUpTo(Clamp(x, low, high), sums.out + place, count);
    }
  }
}

template <bool kAreFloats>
void FinishSums(const Sums& sums, const ColumnTerms& terms) {
  constexpr int kVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
  int64_t j = 0;
  for (; j + kVectors * kLanes <= sums.width; j += kVectors * kLanes)
    FinishVectors<kAreFloats, kVectors>(sums, terms, j);
  for (; j < sums.width; j += kLanes) FinishVectors<kAreFloats, 1>(sums, terms, j);
}

void MultiplyOneGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                      const Epilogue& epilogue, float* out) {
  constexpr int64_t kLine = 64, kLineFloats = 16, kOwnBytesAhead = 4096;
  const ByteTiles& tiles = *b.tiles;
  const bool has_nibbles = b.coding == Coding::kNibbles;
  const int64_t column = group * kGroupColumns, width = std::min(kGroupColumns, b.columns - column);
  const int64_t group_bytes = kGroupColumns * b.column_bytes();
  const int8_t* const codes = b.codes + group * group_bytes;
  ColumnTerms terms;
  FoldColumns(b, epilogue, column, width, terms);

  // Several tiles share out the fetching of the next group. One alone has to fetch ahead of itself.
  const int64_t row_tiles = CeilDiv(count, has_nibbles ? tiles.nibble_rows : tiles.rows);
  const int64_t chunk_bytes = tiles.width * (has_nibbles ? kNibbleChunkBytes : kChunk);
  alignas(kLine) float group_sums[kGroupRows * kGroupColumns];
  ByteStrip strip{
      .depth = b.tile_depth(),
      .prefetch = reinterpret_cast<uintptr_t>(codes) + (row_tiles > 1 ? group_bytes : kOwnBytesAhead),
      .prefetch_lines = CeilDiv(chunk_bytes / kLine, row_tiles)};
  for (int64_t row = 0; row < count; row += kGroupRows) {
    strip.a = rows.From(row).bytes;
    strip.rows = std::min(kGroupRows, count - row);
    const int64_t place = row * b.columns + column;
    const float* const residual = epilogue.residual ? epilogue.residual + place : nullptr;
    for (int64_t j = 0; j < width; j += tiles.width) {
      // The results lie far apart, and may have to come from another core or from memory.
      for (int64_t r = 0; r < strip.rows; ++r) {
        for (int64_t i = j; i < std::min(j + tiles.width, width); i += kLineFloats)
          PrefetchToWrite((residual ? residual : out + place) + r * b.columns + i);
      }
      strip.b = codes + j * b.column_bytes();
      strip.sums = group_sums + j;
      (has_nibbles ? tiles.nibbles : tiles.bytes)(strip);
    }
    const Sums sums{group_sums,  rows.scales + row, strip.rows,
                    width,       b.sums + column,   residual,
                    out + place, b.columns,         epilogue.nonlinearity.bounds};
    has_nibbles ? FinishSums<true>(sums, terms) : FinishSums<false>(sums, terms);
    if (const std::optional<op::Activation>& activation = epilogue.nonlinearity.activation) {
      int64_t offsets[kGroupRows];
      for (int64_t r = 0; r < strip.rows; ++r) offsets[r] = r * b.columns;
      Activate(*activation, out + place, offsets, strip.rows, width);
    }
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(Quantize);
HWY_EXPORT(MultiplyOneGroup);

bool QuantizeRows(const float* a, std::span<const int64_t> offsets, const Runs& runs, const ByteWeights& b,
                  float step, float* scratch, const ByteRows& rows) {
  return HWY_DYNAMIC_DISPATCH(Quantize)(a, offsets, runs, b, step, scratch, rows);
}

void MultiplyGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                   const Epilogue& epilogue, float* out) {
  HWY_DYNAMIC_DISPATCH(MultiplyOneGroup)(rows, count, b, group, epilogue, out);
}

}  // namespace runnel::cpu::dense
#endif
