#include "devices/cpu/dense/byte_tiles.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/byte_tiles.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

#if (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)

inline constexpr hn::RebindToSigned<Floats> kWords;
inline constexpr hn::Repartition<uint8_t, Floats> kBytes;
using Words = hn::Vec<decltype(kWords)>;

constexpr int kPanelVectors = HWY_ARCH_X86 ? 2 : 4;
constexpr int64_t kWidth = kPanelVectors * kLanes, kLine = 64;
constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 8 : 4;
// One or two rows have too few sums to keep the multipliers busy, so the tile before takes them if it has the
// registers.
constexpr int kExtraRows = HWY_TARGET == HWY_AVX3 ? 2 : 0;

enum class Instruction : uint8_t { kBytePairs, kByteDots, kShortPairs, kShortDots };
constexpr bool TakesShorts(Instruction with) {
  return with == Instruction::kShortPairs || with == Instruction::kShortDots;
}
enum class Tile : uint8_t { kBlocks, kNibbles, kLines };

// Adds the products within each word. Highway 1.0 has no such op, and the intrinsics would need targets of
// their own.
template <Instruction kWith>
HWY_INLINE Words AddDots(Words a, Words b, Words sum) {
#if HWY_ARCH_ARM_A64
  asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kWith == Instruction::kByteDots) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else if constexpr (kWith == Instruction::kShortDots) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else {
    const __m256i dots = TakesShorts(kWith)
                             ? _mm256_madd_epi16(a.raw, b.raw)
                             : _mm256_madd_epi16(_mm256_maddubs_epi16(a.raw, b.raw), _mm256_set1_epi16(1));
    asm("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(dots));  // Or GCC reorders the sums, and spills them.
  }
#else
  if constexpr (kWith == Instruction::kByteDots) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kWith == Instruction::kShortDots) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    const __m512i dots = TakesShorts(kWith)
                             ? _mm512_madd_epi16(a.raw, b.raw)
                             : _mm512_madd_epi16(_mm512_maddubs_epi16(a.raw, b.raw), _mm512_set1_epi16(1));
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(dots));
  }
#endif
  return sum;
}

HWY_INLINE Words LoadWords(const int8_t* from) {
  return hn::LoadU(kWords, reinterpret_cast<const int32_t*>(from));
}

HWY_INLINE void PrefetchLines(uintptr_t& address, int64_t lines) {
  // Into the second-level cache. The address may be past the end of any object.
  for (; lines > 0; --lines, address += kLine)
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// Adds the products of one word of each row. Any rows past kTileRows start `extra` bytes after the first.
template <Instruction kWith, int kRows>
HWY_INLINE void AddWord(const uint8_t* a, int64_t stride, int64_t extra, const Words (&panel)[kPanelVectors],
                        Words (&sums)[kRows][kPanelVectors]) {
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r) {
    int32_t word = 0;
    std::memcpy(&word, a + (r < kTileRows ? 0 : extra) + r % kTileRows * stride, sizeof(word));
    const Words terms = hn::Set(kWords, word);
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = AddDots<kWith>(terms, panel[v], sums[r][v]);
  }
}

template <class D, int kRows>
HWY_INLINE void Clear(D d, hn::Vec<D> (&sums)[kRows][kPanelVectors]) {
  HWY_UNROLL(20)
  for (int i = 0; i < kRows * kPanelVectors; ++i) sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(d);
}

// The results lie far apart, and may have to come from another core or from memory.
template <int kRows>
HWY_INLINE void PrefetchResults(const ByteStrip& strip, int64_t row) {
  const float* line = (strip.residual != nullptr ? strip.residual : strip.out) + row * strip.stride;
  HWY_UNROLL(16)
  for (int r = 0; r < kRows; ++r, line += strip.stride) {
    for (int64_t j = 0; j < kWidth; j += kLine / 4) PrefetchToWrite(line + j);
  }
}

HWY_INLINE Vector AsFloats(Words sums) { return hn::ConvertTo(kFloats, sums); }
HWY_INLINE Vector AsFloats(Vector sums) { return sums; }

// Makes results of a strip's sums. It has its own copies, which the stores cannot change.
template <bool kHasShorts>
class Finisher {
 public:
  HWY_INLINE Finisher(const ByteStrip& strip, int64_t row)
      : row_(strip.scales + row),
        residual_(strip.residual != nullptr ? strip.residual + row * strip.stride : nullptr),
        out_(strip.out + row * strip.stride),
        stride_(strip.stride),
        low_(hn::Set(kFloats, strip.bounds.low)),
        high_(hn::Set(kFloats, strip.bounds.high)) {
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) {
      const int64_t j = strip.column + v * kLanes;
      sums_[v] = hn::Load(kFloats, &strip.terms->sums[j]);
      scales_[v] = hn::Load(kFloats, &strip.terms->scales[j]);
      offsets_[v] = hn::Load(kFloats, &strip.terms->offsets[j]);
      bias_[v] = hn::Load(kFloats, &strip.terms->bias[j]);
    }
  }

  // Stores `width` results of the next row.
  template <class V>
  HWY_INLINE void Store(const V (&sums)[kPanelVectors], int64_t width) {
    const RowScale row = *row_++;
    Vector x[kPanelVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) {
      x[v] = AsFloats(sums[v]);
      if constexpr (kHasShorts) {
        x[v] = hn::MulAdd(hn::Mul(x[v], hn::Set(kFloats, row.scale)), scales_[v], bias_[v]);
      } else {
        x[v] =
            hn::Mul(hn::NegMulAdd(hn::Set(kFloats, row.zero), sums_[v], x[v]), hn::Set(kFloats, row.scale));
        x[v] = hn::Add(hn::MulAdd(x[v], scales_[v], hn::Mul(hn::Set(kFloats, row.shared), offsets_[v])),
                       bias_[v]);
      }
    }
    if (residual_ != nullptr) {
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) {
        if (v * kLanes < width) x[v] = hn::Add(x[v], LoadUpTo(residual_ + v * kLanes, width - v * kLanes));
      }
      residual_ += stride_;
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) {
      if (v * kLanes < width) StoreUpTo(Clamp(x[v], low_, high_), out_ + v * kLanes, width - v * kLanes);
    }
    out_ += stride_;
  }

 private:
  const RowScale* row_;
  const float* residual_;
  float* out_;
  const int64_t stride_;
  const Vector low_, high_;
  Vector sums_[kPanelVectors], scales_[kPanelVectors], offsets_[kPanelVectors], bias_[kPanelVectors];
};

// For `count` rows of sums in memory.
template <bool kHasShorts, class V>
HWY_NOINLINE void FinishRows(const ByteStrip& strip, int64_t row, int64_t count,
                             const V (*sums)[kPanelVectors]) {
  if (strip.terms == nullptr) {
    for (int64_t r = 0; r < count; ++r)
      std::memcpy(strip.out + (row + r) * strip.stride, sums[r], sizeof(sums[r]));
    return;
  }
  Finisher<kHasShorts> finisher(strip, row);
  const int64_t width = strip.width;
  for (int64_t r = 0; r < count; ++r) finisher.Store(sums[r], width);
}

// Straight from the registers, for a whole panel.
template <bool kHasShorts, class V, int kRows>
HWY_INLINE void Finish(const ByteStrip& strip, int64_t row, const V (&sums)[kRows][kPanelVectors]) {
  if (kRows >= kTileRows && HWY_LIKELY(strip.terms != nullptr && strip.width >= kWidth)) {
    Finisher<kHasShorts> finisher(strip, row);
    HWY_UNROLL(16)
    for (int r = 0; r < kRows; ++r) finisher.Store(sums[r], kWidth);
    return;
  }
  V copy[kRows][kPanelVectors];  // Or the sums would live in memory.
  HWY_UNROLL(20)
  for (int i = 0; i < kRows * kPanelVectors; ++i)
    copy[i / kPanelVectors][i % kPanelVectors] = sums[i / kPanelVectors][i % kPanelVectors];
  FinishRows<kHasShorts>(strip, row, kRows, copy);
}

template <Instruction kWith, int kRows>
HWY_INLINE void ByteTile(ByteStrip& strip, const uint8_t* a, int64_t extra, int64_t row) {
  Words sums[kRows][kPanelVectors];
  Clear(kWords, sums);
  PrefetchResults<kRows>(strip, row);
  const int8_t* b = strip.b;
  uintptr_t prefetch = strip.prefetch;
  for (int64_t left = strip.depth; left > 0; left -= kChunk, a += kByteBlockRows * kChunk) {
    PrefetchLines(prefetch, strip.prefetch_lines);
    const uint8_t *quad = a, *const end = a + std::min(left, kChunk);
    do {
      Words panel[kPanelVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) panel[v] = LoadWords(b + 4 * v * kLanes);
      AddWord<kWith>(quad, kChunk, extra, panel, sums);
      b += 4 * kWidth;
    } while ((quad += 4) != end);
  }
  strip.prefetch = prefetch;
  Finish<TakesShorts(kWith)>(strip, row, sums);
}

template <Instruction kWith, int kRows>
HWY_INLINE void LineTile(const ByteStrip& strip, int64_t row) {
  const ByteLines lines = *strip.lines;
  Words sums[kRows][kPanelVectors];
  Clear(kWords, sums);
  PrefetchResults<kRows>(strip, row);
  const int8_t* b = strip.b;
  const uint8_t* a = strip.a + row * lines.row_stride;
  for (int64_t left = strip.depth; left >= lines.length; left -= lines.length, a += lines.line_stride) {
    const uint8_t *word = a, *const end = a + lines.length;
    do {
      Words panel[kPanelVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) panel[v] = LoadWords(b + 4 * v * kLanes);
      AddWord<kWith>(word, lines.row_stride, 0, panel, sums);
      b += 4 * kWidth;
    } while ((word += 4) != end);
  }
  Finish<true>(strip, row, sums);
}

template <Instruction kWith, int kRows>
HWY_INLINE void NibbleTile(ByteStrip& strip, const uint8_t* a, int64_t row) {
  const auto values = hn::LoadDup128(kBytes, reinterpret_cast<const uint8_t*>(kNibbleValues.data()));
  Vector totals[kRows][kPanelVectors];
  Clear(kFloats, totals);
  const int8_t* b = strip.b;
  for (int64_t left = strip.depth; left > 0;
       left -= kChunk, a += kByteBlockRows * kChunk, b += kNibbleChunkBytes * kWidth) {
    HWY_UNROLL(2)
    for (int block = 0; block < 2; ++block) {
      PrefetchLines(strip.prefetch, (strip.prefetch_lines + block) / 2);
      Words sums[kRows][kPanelVectors];
      Clear(kWords, sums);
      HWY_UNROLL(8)
      for (int quad = 8 * block; quad < 8 * block + 8; ++quad) {
        Words panel[kPanelVectors];
        HWY_UNROLL(4)
        for (int v = 0; v < kPanelVectors; ++v) {
          const Words both = LoadWords(b + 4 * (quad / 2 * kWidth + v * kLanes));
          const Words codes =
              hn::And(quad % 2 == 0 ? both : hn::ShiftRight<4>(both), hn::Set(kWords, 0x0F0F0F0F));
          panel[v] = hn::BitCast(kWords, hn::TableLookupBytes(values, hn::BitCast(kBytes, codes)));
        }
        AddWord<kWith>(a + 4 * quad, kChunk, 0, panel, sums);
      }
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) {
        const Words both = LoadWords(b + kChunk / 2 * kWidth + 4 * v * kLanes);
        const Vector scale = hn::BitCast(
            kFloats, block == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, hn::Set(kWords, ~0xFFFF)));
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r)
          totals[r][v] = hn::MulAdd(hn::ConvertTo(kFloats, sums[r][v]), scale, totals[r][v]);
      }
    }
  }
  Finish<false>(strip, row, totals);
}

// The tile of `count` rows, which are kRows at most.
template <Instruction kWith, Tile kTile, int kRows>
HWY_INLINE void SumTile(ByteStrip& strip, int64_t row, int64_t count) {
  if constexpr (kRows > 1) {
    if (count < kRows) return SumTile<kWith, kTile, kRows - 1>(strip, row, count);
  }
  const int64_t depth = (strip.depth + kChunk - 1) & -kChunk, first = ByteRowOffset(row, depth);
  if constexpr (kTile == Tile::kLines) {
    LineTile<kWith, kRows>(strip, row);
  } else if constexpr (kTile == Tile::kNibbles) {
    NibbleTile<kWith, kRows>(strip, strip.a + first, row);
  } else {
    ByteTile<kWith, kRows>(strip, strip.a + first, ByteRowOffset(row + kTileRows, depth) - first, row);
  }
}

template <Instruction kWith, Tile kTile = Tile::kBlocks>
void SumStrip(ByteStrip& strip) {
  constexpr int kRows = kTile == Tile::kNibbles ? kTileRows / 2 : kTileRows;
  constexpr int kMost = kTile == Tile::kBlocks ? kRows + kExtraRows : kRows;
  int64_t row = 0;
  for (; strip.rows - row > kMost; row += kRows) SumTile<kWith, kTile, kRows>(strip, row, kRows);
  SumTile<kWith, kTile, kMost>(strip, row, strip.rows - row);
}

template <Instruction kWith>
constexpr ByteTiles VectorTiles(std::string_view name) {
  constexpr auto kShorts =
      kWith == Instruction::kByteDots ? Instruction::kShortDots : Instruction::kShortPairs;
  return {.name = name,
          .width = kWidth,
          .depth_step = 4,
          .rows = kTileRows,
          .nibble_rows = kTileRows / 2,
          .adds_pairs = kWith == Instruction::kBytePairs,
          .flip = HWY_ARCH_X86 ? 0 : 0x80,
          .bytes = SumStrip<kWith>,
          .nibbles = SumStrip<kWith, Tile::kNibbles>,
          .shorts = HWY_ARCH_X86 ? SumStrip<kShorts> : nullptr,
          .lines = HWY_ARCH_X86 ? SumStrip<kShorts, Tile::kLines> : nullptr};
}

#if HWY_TARGET == HWY_AVX3

// AMX has eight registers of 16 rows of 64 bytes. Four hold sums, two rows and two weights.
void ConfigureMatrixTiles() {
  struct alignas(kLine) Config {
    uint8_t palette = 1;
    uint8_t reserved[15] = {};
    uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Config kConfig;
  asm volatile("ldtilecfg %0" : : "m"(kConfig));
}

#define RUNNEL_LOAD_TILE(tile, from, stride) \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"(int64_t{stride}) : "memory")
#define RUNNEL_STORE_TILE(tile, to) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"(4 * kWidth) : "memory")

void SumMatrixTiles(ByteStrip& strip) {
  if (strip.rows <= kFewRows) return SumStrip<Instruction::kByteDots>(strip);
  const bool has_two_blocks = strip.rows > kByteBlockRows;
  const uint8_t* a = strip.a;
  const int8_t* b = strip.b;
  for (int64_t row = 0; row < strip.rows; ++row) PrefetchResults<1>(strip, row);
  asm volatile("tilezero %tmm0\ntilezero %tmm1\ntilezero %tmm2\ntilezero %tmm3");
  for (int64_t left = strip.depth; left > 0;
       left -= kChunk, a += kByteBlockRows * kChunk, b += kChunk * kWidth) {
    RUNNEL_LOAD_TILE(4, a, kChunk);
    RUNNEL_LOAD_TILE(6, b, 4 * kWidth);
    asm volatile("tdpbusd %tmm6, %tmm4, %tmm0");
    RUNNEL_LOAD_TILE(7, b + kLine, 4 * kWidth);
    asm volatile("tdpbusd %tmm7, %tmm4, %tmm1");
    if (has_two_blocks) {
      RUNNEL_LOAD_TILE(5, a + kByteBlockRows * strip.depth, kChunk);
      asm volatile("tdpbusd %tmm6, %tmm5, %tmm2\ntdpbusd %tmm7, %tmm5, %tmm3");
    }
    PrefetchLines(strip.prefetch, strip.prefetch_lines);
  }
  Words sums[kGroupRows][kPanelVectors];
  RUNNEL_STORE_TILE(0, &sums[0][0]);
  RUNNEL_STORE_TILE(1, &sums[0][1]);
  if (has_two_blocks) {
    RUNNEL_STORE_TILE(2, &sums[kByteBlockRows][0]);
    RUNNEL_STORE_TILE(3, &sums[kByteBlockRows][1]);
  }
  FinishRows<false>(strip, 0, strip.rows, sums);
}

#undef RUNNEL_LOAD_TILE
#undef RUNNEL_STORE_TILE

// Linux saves those registers only for a process that has asked.
bool MayUseMatrixTiles() {
  constexpr unsigned kAmxInt8 = 1U << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kAmxInt8) != 0 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

std::vector<const ByteTiles*> ListTiles(bool with_matrix_tiles) {
  static constexpr ByteTiles kDots = VectorTiles<Instruction::kByteDots>("AVX-512 VNNI"),
                             kPairs = VectorTiles<Instruction::kBytePairs>("AVX-512");
  static constexpr ByteTiles kMatrices = [] {
    ByteTiles tiles = VectorTiles<Instruction::kByteDots>("AMX");
    tiles.depth_step = kChunk;
    tiles.rows = kGroupRows;
    tiles.bytes = SumMatrixTiles;
    tiles.enter = ConfigureMatrixTiles;
    tiles.leave = [] { asm volatile("tilerelease"); };
    return tiles;
  }();
  if (!__builtin_cpu_supports("avx512vnni")) return {&kPairs};
  if (with_matrix_tiles && MayUseMatrixTiles()) return {&kMatrices, &kDots, &kPairs};
  return {&kDots, &kPairs};
}

#elif HWY_TARGET == HWY_AVX2

std::vector<const ByteTiles*> ListTiles(bool /*with_matrix_tiles*/) {
  static constexpr ByteTiles kDots = VectorTiles<Instruction::kByteDots>("AVX-VNNI"),
                             kPairs = VectorTiles<Instruction::kBytePairs>("AVX2");
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) == 0 || (eax & kAvxVnni) == 0) return {&kPairs};
  // A processor with AVX-512 comes here only when it is told to behave as one with plain AVX2.
  if (__builtin_cpu_supports("avx512f")) return {&kPairs, &kDots};
  return {&kDots, &kPairs};
}

#else

std::vector<const ByteTiles*> ListTiles(bool /*with_matrix_tiles*/) {
  static constexpr ByteTiles kDots = VectorTiles<Instruction::kByteDots>("NEON dot product");
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return {};
  return {&kDots};
}

#endif
#else

std::vector<const ByteTiles*> ListTiles(bool /*with_matrix_tiles*/) { return {}; }

#endif

const std::vector<const ByteTiles*>* TargetByteTiles(bool with_matrix_tiles) {
  static const auto* const kList = new std::vector(ListTiles(with_matrix_tiles));
  return kList;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {
namespace {

std::atomic<bool> allows_matrix_tiles = true;

}  // namespace

HWY_EXPORT(TargetByteTiles);

const std::vector<const ByteTiles*>& AllByteTiles() {
  return *HWY_DYNAMIC_DISPATCH(TargetByteTiles)(allows_matrix_tiles);
}

const ByteTiles* BestByteTiles() { return AllByteTiles().empty() ? nullptr : AllByteTiles().front(); }

void AvoidMatrixTiles() { allows_matrix_tiles = false; }

}  // namespace runnel::cpu::dense
#endif
