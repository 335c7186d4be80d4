#include "devices/cpu/dense/tile.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/tile.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"
#include "devices/cpu/vector/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// A tile's sums, a row of the panel and one broadcast element must fit in the vector registers, and a
// pointer for each row in the general ones.
#if HWY_TARGET <= HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
constexpr std::array<int, TileSet::kMaxVectors> kTileRows = {8, 8, 8, 6};
#elif HWY_TARGET == HWY_AVX2
constexpr std::array<int, TileSet::kMaxVectors> kTileRows = {8, 6, 4, 0};
#else
constexpr std::array<int, TileSet::kMaxVectors> kTileRows = {2, 2, 2, 2};
#endif

// In vectors. With 16 registers, four would leave room for only two rows of sums.
constexpr int kWidestPanel = kTileRows[3] > 0 ? 4 : 2;
constexpr int kBusySums = 8;     // Two multipliers, each four cycles deep.
constexpr int kLineFloats = 16;  // In a cache line.

HWY_INLINE void Prefetch(uintptr_t address) {
  // Into the second-level cache. The address may be past the end of any object.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

enum class Factors { kFloats, kPairs, kDoubles, kIntegers, kIntegerPairs };

template <Factors kFactors>
using ElementOf = std::conditional_t<kFactors <= Factors::kPairs, float,
                                     std::conditional_t<kFactors == Factors::kDoubles, double, uint32_t>>;
template <Factors kFactors>
using SumOf = hn::Vec<hn::ScalableTag<ElementOf<kFactors>>>;

// a.low * b.low + a.high * b.high, for the signed halves of each lane.
template <class V>
HWY_INLINE V SumOfPairProducts(V a, V b) {
#if HWY_TARGET <= HWY_AVX3
  return V{_mm512_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return V{_mm256_madd_epi16(a.raw, b.raw)};
#else
  const hn::DFromV<V> d;
  const auto high = [d](V x) HWY_ATTR {
    return hn::BitCast(d, hn::ShiftRight<16>(hn::BitCast(hn::RebindToSigned<decltype(d)>(), x)));
  };
  return hn::Add(hn::Mul(high(a), high(b)), hn::Mul(high(hn::ShiftLeft<16>(a)), high(hn::ShiftLeft<16>(b))));
#endif
}

template <Factors kFactors, class V>
HWY_INLINE V AddProduct(V a, V b, V sum) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (kFactors == Factors::kPairs) {
    // Its intrinsic would need a target of its own, which Highway 1.0 lacks.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  if constexpr (kFactors == Factors::kIntegers) {
    return hn::Add(hn::Mul(a, b), sum);
  } else if constexpr (kFactors == Factors::kIntegerPairs) {
    return hn::Add(SumOfPairProducts(a, b), sum);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

template <Factors kFactors, int kRows, int kVectors>
HWY_INLINE void Accumulate(Strip& strip, SumOf<kFactors> (&sums)[kRows][kVectors]) {
  using T = ElementOf<kFactors>;
  const hn::ScalableTag<T> d;
  constexpr int64_t kVectorWords = hn::MaxLanes(d) * sizeof(T) / sizeof(float);
  // A flat tile's vectors lie in several panels.
  constexpr int kPanelVectors = kVectors % kWidestPanel == 0 ? kWidestPanel : kVectors;
  const float* b = strip.b;
  const int64_t panel_stride = strip.panel_stride;
  const int64_t b_stride = strip.b_stride, step = strip.runs.step, prefetch_step = strip.prefetch_step;
  uintptr_t prefetch = strip.prefetch;
  const float* rows[kRows];
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    rows[r] = strip.a + strip.a_rows[r];
    asm("" : "+r"(rows[r]));  // Or GCC spends the loop's instructions on finding each row from the first.
  }
  for (int64_t run = 0; run < strip.runs.count; ++run) {
    int64_t k = strip.runs.offsets[run];
    const float* const end = b + strip.runs.length * b_stride;
    do {
      SumOf<kFactors> panel[kVectors];
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const int64_t start = v / kPanelVectors * panel_stride, column = v % kPanelVectors * kVectorWords;
        panel[v] = hn::LoadU(d, reinterpret_cast<const T*>(b + start + column));
        // One prefetch for each two cache lines, since the processor fetches a line's neighbour with it.
        if (column == 0) Prefetch(prefetch + start * sizeof(float));
        if (column == 2 * kLineFloats) Prefetch(prefetch + start * sizeof(float) + 64);
      }
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        const auto a = hn::Set(d, *reinterpret_cast<const T*>(rows[r] + k));
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) sums[r][v] = AddProduct<kFactors>(a, panel[v], sums[r][v]);
      }
      k += step;
      b += b_stride;
      prefetch += prefetch_step;
    } while (b != end);
  }
  strip.prefetch = prefetch;
}

// Adds what lies at the places of the tile's outputs, counted from `from`.
template <int kRows, int kVectors>
HWY_INLINE void AddRows(const Strip& strip, const float* from, Vector (&sums)[kRows][kVectors]) {
  constexpr int kLast = kVectors - 1;
  const int64_t tail = strip.width - kLast * kLanes;
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, v = i % kVectors;
    sums[r][v] =
        hn::Add(sums[r][v], LoadUpTo(from + strip.out_rows[r] + v * kLanes, v < kLast ? kLanes : tail));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void Finish(const Strip& strip, Vector (&sums)[kRows][kVectors]) {
  constexpr int kLast = kVectors - 1;
  const int64_t tail = strip.width - kLast * kLanes;
  const int64_t* const offsets = strip.out_rows;
  if (strip.partial) AddRows(strip, strip.out, sums);
  FinishColumns(sums, strip.steps, strip.bias, strip.width);
  if (strip.residual != nullptr) AddRows(strip, strip.residual, sums);
  if (strip.bounds.low != Bounds().low) {
    const Vector low = hn::Set(kFloats, strip.bounds.low);
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = math::AtLeast(sums[i / kVectors][i % kVectors], low);
    }
  }
  if (strip.bounds.high != Bounds().high) {
    const Vector high = hn::Set(kFloats, strip.bounds.high);
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = math::AtMost(sums[i / kVectors][i % kVectors], high);
    }
  }
  float* const out = strip.out;
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    float* const row = out + offsets[r];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) StoreUpTo(sums[r][v], row + v * kLanes, v < kLast ? kLanes : tail);
  }
}

// Finish, for the elements that have no epilogue but a residual. It is called once for each row, to stay
// short.
template <class T>
HWY_NOINLINE void FinishRow(const Strip& strip, int64_t offset, const T* sums) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  T* const out = reinterpret_cast<T*>(strip.out + offset);
  const T* const residual = strip.residual ? reinterpret_cast<const T*>(strip.residual + offset) : nullptr;
  const bool partial = strip.partial;
  for (int64_t i = 0, width = strip.width; i < width; i += kStep) {
    const auto load = [&](const T* from) HWY_ATTR {
      return i + kStep <= width ? hn::LoadU(d, from + i) : math::lanes::LoadFirst(width - i, from + i);
    };
    auto total = hn::LoadU(d, sums + i);
    if (partial) total = hn::Add(total, load(out));
    if (residual != nullptr) total = hn::Add(total, load(residual));
    i + kStep <= width ? hn::StoreU(total, d, out + i) : math::lanes::StoreFirst(width - i, total, out + i);
  }
}

template <Factors kFactors, int kRows, int kVectors>
void MultiplyTiles(Strip& strip, int64_t tiles) {
  for (; tiles > 0; --tiles) {
    const hn::ScalableTag<ElementOf<kFactors>> d;
    SumOf<kFactors> sums[kRows][kVectors];
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
    // The rows of a tile lie far apart, and may have to come from another core or from memory.
    const float* const ahead = strip.residual ? strip.residual : strip.out;
    HWY_UNROLL(8)
    for (int r = 0; r < kRows; ++r) {
      const float* const row = ahead + strip.out_rows[r];
      HWY_UNROLL(4)
      for (int column = 0; column < kVectors * kLanes; column += kLineFloats) PrefetchToWrite(row + column);
    }
    Accumulate<kFactors>(strip, sums);
    if constexpr (kFactors <= Factors::kPairs) {
      Finish(strip, sums);
    } else {
      constexpr int64_t kStep = hn::MaxLanes(d);
      HWY_ALIGN ElementOf<kFactors> stored[kRows * kVectors * kStep];
      HWY_UNROLL(32)
      for (int i = 0; i < kRows * kVectors; ++i)
        hn::Store(sums[i / kVectors][i % kVectors], d, stored + i * kStep);
      for (int r = 0; r < kRows; ++r) FinishRow(strip, strip.out_rows[r], stored + r * kVectors * kStep);
    }
    strip.a_rows += kRows;
    strip.out_rows += kRows;
  }
}

template <Factors kFactors, int kRows, int kVectors>
constexpr TileSet::Kernel KernelFor() {
  if constexpr (kRows <= kTileRows[kVectors - 1]) {
    return MultiplyTiles<kFactors, kRows, kVectors>;
  } else {
    return nullptr;
  }
}

template <Factors kFactors, int kVectors, int... kIndices>
constexpr std::array<TileSet::Kernel, TileSet::kMaxRows> KernelsFor(
    std::integer_sequence<int, kIndices...> /*rows*/) {
  return {KernelFor<kFactors, kIndices + 1, kVectors>()...};
}

template <Factors kFactors, int kRows>
constexpr TileSet::Flat FlatTile() {
  constexpr int kVectors = kBusySums / kRows;
  if constexpr (kVectors > kWidestPanel) {
    return {MultiplyTiles<kFactors, kRows, kVectors>, kVectors / kWidestPanel};
  } else {
    return {};
  }
}

// Copies the whole 4x4 blocks of a column-major matrix into rows. Returns the block's side, or 0 for none.
HWY_INLINE int64_t TransposeBlocks([[maybe_unused]] const Matrix& b, [[maybe_unused]] float* panel,
                                   [[maybe_unused]] int64_t width) {
#if HWY_TARGET == HWY_SCALAR
  return 0;
#else
  const hn::Full128<float> d;
  const int64_t stride = b.column_stride;
  // A cache line of each column at a time.
  for (int64_t first = 0; first + 4 <= b.rows; first += 16) {
    for (int64_t column = 0; column + 4 <= b.columns; column += 4) {
      for (int64_t row = first; row < first + 16 && row + 4 <= b.rows; row += 4) {
        const float* from = b.data + column * stride + row;
        const auto c0 = hn::LoadU(d, from), c1 = hn::LoadU(d, from + stride);
        const auto c2 = hn::LoadU(d, from + 2 * stride), c3 = hn::LoadU(d, from + 3 * stride);
        const auto even_low = hn::InterleaveLower(d, c0, c2), even_high = hn::InterleaveUpper(d, c0, c2);
        const auto odd_low = hn::InterleaveLower(d, c1, c3), odd_high = hn::InterleaveUpper(d, c1, c3);
        float* to = panel + row * width + column;
        hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
        hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + width);
        hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * width);
        hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * width);
      }
    }
  }
  return 4;
#endif
}

void PackPanel(const Matrix& matrix, const float* scale, float* panel) {
  const int64_t width = (matrix.columns + kLanes - 1) / kLanes * kLanes;
  Matrix b = matrix;
  if (b.column_stride != 1) {
    const int64_t side = b.row_stride == 1 ? TransposeBlocks(b, panel, width) : 0;
    // `side` is 4 or 0, so the masks round down to whole blocks, or give 0.
    const int64_t rows_done = b.rows & -side, columns_done = b.columns & -side;
    for (int64_t row = 0; row < b.rows; ++row) {
      for (int64_t column = row < rows_done ? columns_done : 0; column < width; ++column) {
        panel[row * width + column] =
            column < b.columns ? b.data[row * b.row_stride + column * b.column_stride] : 0;
      }
    }
    if (scale == nullptr) return;
    b = {panel, b.rows, b.columns, width, 1};
  }
  for (int64_t row = 0; row < b.rows; ++row) {
    const float* from = b.data + row * b.row_stride;
    for (int64_t column = 0; column < width; column += kLanes) {
      // The processor does not foresee reads that are a whole row of a wide matrix apart.
      Prefetch(reinterpret_cast<uintptr_t>(from + column) + 8 * b.row_stride * sizeof(float));
      Vector values = LoadUpTo(from + column, b.columns - column);
      if (scale != nullptr) values = hn::Mul(values, LoadUpTo(scale + column, b.columns - column));
      hn::StoreU(values, kFloats, panel + row * width + column);
    }
  }
}

void PackDoubles(const Matrix& b, const float* /*scale*/, float* panel) {
  constexpr int64_t kStep = math::lanes::kLanesOf<double>, kWords = sizeof(double) / sizeof(float);
  const int64_t width = (b.columns + kStep - 1) / kStep * kStep;
  auto* to = reinterpret_cast<double*>(panel);
  for (int64_t row = 0; row < b.rows; ++row, to += width) {
    const auto* from = reinterpret_cast<const double*>(b.data + row * b.row_stride);
    int64_t column = 0;
    for (; b.column_stride == kWords && column + kStep <= b.columns; column += kStep)
      math::lanes::Store(math::lanes::Load(from + column), to + column);
    if (column < width) math::lanes::Store(math::lanes::Splat<double>(0), to + width - kStep);
    for (; column < b.columns; ++column) to[column] = from[column * b.column_stride / kWords];
  }
}

template <Factors kFactors>
const TileSet* TilesOf() {
  constexpr std::make_integer_sequence<int, TileSet::kMaxRows> kRows;
  static constexpr TileSet kTiles = {
      .lanes = math::lanes::kLanesOf<ElementOf<kFactors>>,
      .words = sizeof(ElementOf<kFactors>) / sizeof(float),
      .vectors = kWidestPanel,
      .rows = kTileRows,
      .kernels = {KernelsFor<kFactors, 1>(kRows), KernelsFor<kFactors, 2>(kRows),
                  KernelsFor<kFactors, 3>(kRows), KernelsFor<kFactors, 4>(kRows)},
      .flat = {FlatTile<kFactors, 1>(), FlatTile<kFactors, 2>()},
      .pack = kFactors == Factors::kDoubles ? PackDoubles : PackPanel};
  return &kTiles;
}

const TileSet* TargetTiles(DType factors) {
  if (factors == DType::kFloat32) return TilesOf<Factors::kFloats>();
  if (factors == DType::kFloat64) return TilesOf<Factors::kDoubles>();
  return factors == DType::kInt32 ? TilesOf<Factors::kIntegers>() : TilesOf<Factors::kIntegerPairs>();
}

const TileSet* TargetPairTiles() {
#if HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512bf16")) return TilesOf<Factors::kPairs>();
#endif
  return nullptr;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(TargetTiles);
HWY_EXPORT(TargetPairTiles);

const TileSet& TilesFor(DType factors) { return *HWY_DYNAMIC_DISPATCH(TargetTiles)(factors); }
const TileSet& Tiles() { return TilesFor(DType::kFloat32); }
const TileSet* PairTiles() { return HWY_DYNAMIC_DISPATCH(TargetPairTiles)(); }

}  // namespace runnel::cpu::dense
#endif
