#include "formats/crc32c.h"

#include <array>
#include <cstring>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define RUNNEL_CRC_TARGET __attribute__((target("sse4.2")))
#elif defined(__aarch64__) && defined(__linux__)
#include <arm_acle.h>
#include <sys/auxv.h>
#ifdef __clang__
#define RUNNEL_CRC_TARGET __attribute__((target("crc")))
#else
#define RUNNEL_CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace runnel {
namespace {

// A checksum's state is a polynomial modulo this one, with x^0 in the highest bit.
constexpr uint32_t kPolynomial = 0x82f63b78;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t TimesX(uint32_t a) { return (a >> 1) ^ ((a & 1) != 0 ? kPolynomial : 0); }

constexpr uint32_t Multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = TimesX(b)) product ^= (a & kOne) != 0 ? b : 0;
  return product;
}

// Multiplying a state by this appends `count` zero bytes.
constexpr uint32_t ZeroBytes(size_t count) {
  uint32_t power = kOne;
  for (uint32_t square = kOne >> 8; count != 0; count >>= 1, square = Multiply(square, square)) {
    if ((count & 1) != 0) power = Multiply(power, square);
  }
  return power;
}

// Each value of the state's byte `position`, times `factor`.
constexpr std::array<uint32_t, 256> ProductTable(uint32_t factor, int position) {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) table[byte] = Multiply(byte << (8 * position), factor);
  return table;
}

uint32_t ExtendByBytes(uint32_t state, std::string_view bytes) {
  static constexpr std::array<uint32_t, 256> kTable = ProductTable(ZeroBytes(1), 0);
  for (const unsigned char byte : bytes) state = kTable[(state ^ byte) & 0xff] ^ (state >> 8);
  return state;
}

#ifdef RUNNEL_CRC_TARGET
bool HasInstruction() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("sse4.2") != 0;
#else
  return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0;
#endif
}

RUNNEL_CRC_TARGET inline uint64_t ExtendByWord(uint64_t state, const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
#if defined(__x86_64__)
  return _mm_crc32_u64(state, word);
#else
  return __crc32cd(state, word);
#endif
}

constexpr size_t kLane = 1024;

uint32_t SkipLane(uint32_t state) {
  static constexpr uint32_t kFactor = ZeroBytes(kLane);
  static constexpr std::array kTables = {ProductTable(kFactor, 0), ProductTable(kFactor, 1),
                                         ProductTable(kFactor, 2), ProductTable(kFactor, 3)};
  return kTables[0][state & 0xff] ^ kTables[1][(state >> 8) & 0xff] ^ kTables[2][(state >> 16) & 0xff] ^
         kTables[3][state >> 24];
}

RUNNEL_CRC_TARGET uint32_t ExtendByWords(uint32_t state, std::string_view bytes) {
  // The instruction takes three cycles and can start in each, so three lanes run side by side.
  for (; bytes.size() >= 3 * kLane; bytes.remove_prefix(3 * kLane)) {
    uint64_t first = state;
    uint64_t second = 0;
    uint64_t third = 0;
    for (size_t i = 0; i < kLane; i += 8) {
      first = ExtendByWord(first, &bytes[i]);
      second = ExtendByWord(second, &bytes[kLane + i]);
      third = ExtendByWord(third, &bytes[2 * kLane + i]);
    }
    state = SkipLane(SkipLane(first) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) state = ExtendByWord(state, bytes.data());
  return ExtendByBytes(state, bytes);
}
#endif

}  // namespace

uint32_t PortableCrc32c(std::string_view bytes, uint32_t before) { return ~ExtendByBytes(~before, bytes); }

uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size) {
  return Multiply(first, ZeroBytes(second_size)) ^ second;
}

uint32_t Crc32c(std::string_view bytes, uint32_t before) {
#ifdef RUNNEL_CRC_TARGET
  if (HasInstruction()) return ~ExtendByWords(~before, bytes);
#endif
  return PortableCrc32c(bytes, before);
}

}  // namespace runnel
