// A permutation of [0, last] that needs no memory: the Simon cipher on the fewest bits that hold an index,
// applied until the result is in range. See Beaulieu and others, "The SIMON and SPECK families of lightweight
// block ciphers" (2013).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace runnel {

class Permutation {
 public:
  static constexpr size_t kKeyWords = 3;
  using Key = std::array<int64_t, kKeyWords>;

  // `rounds` is even, and at least 4.
  Permutation(uint64_t last, const Key& key, int rounds);
  uint64_t operator()(uint64_t index) const;

 private:
  static constexpr uint64_t kLeastBlock = 1 << 16;

  uint64_t mask() const { return (uint64_t{1} << half_) - 1; }
  uint64_t Rotated(uint64_t word, int left) const { return (word << left | word >> (half_ - left)) & mask(); }

  const uint64_t last_;
  const int half_;
  std::vector<uint64_t> round_keys_;
};

}  // namespace runnel
