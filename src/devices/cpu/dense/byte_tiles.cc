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
constexpr int kTallest = HWY_TARGET == HWY_AVX3 ? 8 : 4;

// Adds the four products of each word's bytes. Highway 1.0 has no such op, and the intrinsics would need
// targets of their own.
template <bool kHasDot>
HWY_INLINE Words AddDots(Words a, Words b, Words sum) {
#if HWY_ARCH_ARM_A64
  asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kHasDot) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else {
    const __m256i dots = _mm256_madd_epi16(_mm256_maddubs_epi16(a.raw, b.raw), _mm256_set1_epi16(1));
    asm("vpaddd %1, %0, %0" : "+x"(sum.raw) : "x"(dots));  // Or GCC reorders the sums, and spills them.
  }
#else
  if constexpr (kHasDot) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    const __m512i dots = _mm512_madd_epi16(_mm512_maddubs_epi16(a.raw, b.raw), _mm512_set1_epi16(1));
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

// Adds the products of four terms.
template <bool kHasDot, int kRows>
HWY_INLINE void AddQuad(const uint8_t* a, const Words (&panel)[kPanelVectors],
                        Words (&sums)[kRows][kPanelVectors]) {
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    int32_t word = 0;
    std::memcpy(&word, a + r * kChunk, sizeof(word));
    const Words quad = hn::Set(kWords, word);
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = AddDots<kHasDot>(quad, panel[v], sums[r][v]);
  }
}

template <class D, int kRows>
HWY_INLINE void Clear(D d, hn::Vec<D> (&sums)[kRows][kPanelVectors]) {
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kPanelVectors; ++i) sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(d);
}

template <class D, int kRows>
HWY_INLINE void StoreSums(D d, const hn::Vec<D> (&sums)[kRows][kPanelVectors], void* group, int64_t row) {
  auto* const to = static_cast<hn::TFromD<D>*>(group) + row * kGroupColumns;
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kPanelVectors; ++i)
    hn::Store(sums[i / kPanelVectors][i % kPanelVectors], d,
              to + i / kPanelVectors * kGroupColumns + i % kPanelVectors * kLanes);
}

template <bool kHasDot, int kRows>
HWY_INLINE void ByteTile(ByteStrip& strip, const uint8_t* a, int64_t row) {
  Words sums[kRows][kPanelVectors];
  Clear(kWords, sums);
  const int8_t* b = strip.b;
  uintptr_t prefetch = strip.prefetch;
  for (int64_t left = strip.depth; left > 0; left -= kChunk, a += kByteBlockRows * kChunk) {
    PrefetchLines(prefetch, strip.prefetch_lines);
    const uint8_t *quad = a, *const end = a + std::min(left, kChunk);
    do {
      Words panel[kPanelVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kPanelVectors; ++v) panel[v] = LoadWords(b + 4 * v * kLanes);
      AddQuad<kHasDot>(quad, panel, sums);
      b += 4 * kWidth;
    } while ((quad += 4) != end);
  }
  strip.prefetch = prefetch;
  StoreSums(kWords, sums, strip.sums, row);
}

template <bool kHasDot, int kRows>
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
        AddQuad<kHasDot>(a + 4 * quad, panel, sums);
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
  StoreSums(kFloats, totals, strip.sums, row);
}

// Tiles of kRows rows, and shorter ones for the last few.
template <bool kHasDot, bool kNibbles, int kRows>
void SumFrom(ByteStrip& strip, int64_t row) {
  const int64_t depth = (strip.depth + kChunk - 1) & -kChunk;
  for (; strip.rows - row > kRows / 2; row += kRows) {
    if constexpr (kNibbles) {
      NibbleTile<kHasDot, kRows>(strip, strip.a + ByteRowOffset(row, depth), row);
    } else {
      ByteTile<kHasDot, kRows>(strip, strip.a + ByteRowOffset(row, depth), row);
    }
  }
  if constexpr (kRows > 1) {
    if (row < strip.rows) SumFrom<kHasDot, kNibbles, kRows / 2>(strip, row);
  }
}

template <bool kHasDot>
constexpr ByteTiles VectorTiles(std::string_view name) {
  return {.name = name,
          .width = kWidth,
          .depth_step = 4,
          .rows = kTallest,
          .nibble_rows = kTallest / 2,
          .adds_pairs = !kHasDot,
          .flip = HWY_ARCH_X86 ? 0 : 0x80,
          .bytes = [](ByteStrip& strip) { SumFrom<kHasDot, false, kTallest>(strip, 0); },
          .nibbles = [](ByteStrip& strip) { SumFrom<kHasDot, true, kTallest / 2>(strip, 0); }};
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
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"(4 * kGroupColumns) : "memory")

void SumMatrixTiles(ByteStrip& strip) {
  if (strip.rows <= kFewRows) return SumFrom<true, false, kFewRows>(strip, 0);
  const bool has_two_blocks = strip.rows > kByteBlockRows;
  const uint8_t* a = strip.a;
  const int8_t* b = strip.b;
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
  auto* const sums = static_cast<int32_t*>(strip.sums);
  RUNNEL_STORE_TILE(0, sums);
  RUNNEL_STORE_TILE(1, sums + kLanes);
  if (!has_two_blocks) return;
  RUNNEL_STORE_TILE(2, sums + kByteBlockRows * kGroupColumns);
  RUNNEL_STORE_TILE(3, sums + kByteBlockRows * kGroupColumns + kLanes);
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
  static constexpr ByteTiles kDots = VectorTiles<true>("AVX-512 VNNI"),
                             kPairs = VectorTiles<false>("AVX-512");
  static constexpr ByteTiles kMatrices = [] {
    ByteTiles tiles = VectorTiles<true>("AMX");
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
  static constexpr ByteTiles kDots = VectorTiles<true>("AVX-VNNI"), kPairs = VectorTiles<false>("AVX2");
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) == 0 || (eax & kAvxVnni) == 0) return {&kPairs};
  // A processor with AVX-512 comes here only when it is told to behave as one with plain AVX2.
  if (__builtin_cpu_supports("avx512f")) return {&kPairs, &kDots};
  return {&kDots, &kPairs};
}

#else

std::vector<const ByteTiles*> ListTiles(bool /*with_matrix_tiles*/) {
  static constexpr ByteTiles kDots = VectorTiles<true>("NEON dot product");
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
