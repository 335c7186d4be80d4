// The numbers that fill most tables, parsed without a branch on their digits.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace runnel::rows {

// Takes a minus, if there is one, and up to eight digits and a full stop. The result is correctly rounded, as
// the quotient of two exact doubles.
[[gnu::always_inline]] inline bool ParseShortDecimal(std::string_view text, double& value) {
  constexpr uint64_t kEachByte = 0x0101010101010101, kZeros = '0' * kEachByte;
  static constexpr std::array<double, 9> kDivisors = {1e7, 1e6, 1e5, 1e4, 1e3,
                                                      1e2, 1e1, 1,   1};  // By the full stop's byte.
  if (text.empty()) return false;
  const bool is_negative = text[0] == '-';
  const char* const start = text.data() + is_negative;
  const size_t size = text.size() - is_negative;
  if (size - 1 >= sizeof(uint64_t) || start[size - 1] == '.') return false;

  // The letters end in the word's last byte, behind leading zeros.
  uint64_t word = 0;
  if (size >= sizeof(uint32_t)) {
    uint32_t first = 0, last = 0;
    std::memcpy(&first, start, sizeof(first));
    std::memcpy(&last, start + size - sizeof(last), sizeof(last));
    word = uint64_t{last} << 32 | uint64_t{first} << 8 * (8 - size);
  } else {
    const auto at = [&](size_t i) { return uint64_t{static_cast<uint8_t>(start[i])} << 8 * (8 - size + i); };
    word = at(0) | at(size / 2) | at(size - 1);
  }
  word |= kZeros >> 8 * (size - 1) >> 8;

  const uint64_t others = word ^ '.' * kEachByte, stops = (others - kEachByte) & ~others & 0x80 * kEachByte;
  const int stop = stops == 0 ? 8 : __builtin_ctzll(stops) / 8;
  // The digits before the full stop move up into its place.
  const uint64_t through_stop = stops == 0 ? 0 : stops ^ (stops - 1);
  word = (word & ~through_stop) | ((word << 8 | '0') & through_stop);
  if ((((word + 0x46 * kEachByte) | (word - kZeros)) & 0x80 * kEachByte) != 0) return false;

  word -= kZeros;
  word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
  const auto digits = static_cast<double>(static_cast<uint32_t>(word * 10000 + (word >> 32)));
  value = digits / kDivisors[stop] * (1 - 2 * int{is_negative});
  return true;
}

}  // namespace runnel::rows
