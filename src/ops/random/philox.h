// The counter-based generator behind TensorFlow's seeded streams: Philox 4x32-10, of Salmon and others,
// "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace runnel {

// Gives a block of four words for each value of a 128-bit counter.
class Philox {
 public:
  using Block = std::array<uint32_t, 4>;

  Philox() = default;
  // The stream of TensorFlow's pair of seeds.
  Philox(uint64_t seed, uint64_t seed2) : key_(seed), high_(seed2) {}
  Philox(uint64_t key, uint64_t counter_low, uint64_t counter_high)
      : key_(key), low_(counter_low), high_(counter_high) {}

  uint64_t key() const { return key_; }
  uint64_t counter_low() const { return low_; }
  uint64_t counter_high() const { return high_; }

  void Skip(uint64_t blocks) { high_ += __builtin_add_overflow(low_, blocks, &low_) ? 1 : 0; }

  Block operator()() {
    Block x = {Low(low_), High(low_), Low(high_), High(high_)};
    uint32_t key0 = Low(key_);
    uint32_t key1 = High(key_);
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * x[0];
      const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
      x = {High(second) ^ x[1] ^ key0, Low(second), High(first) ^ x[3] ^ key1, Low(first)};
      key0 += 0x9E3779B9;
      key1 += 0xBB67AE85;
    }
    Skip(1);
    return x;
  }

 private:
  static uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }
  static uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

  uint64_t key_ = 0;
  uint64_t low_ = 0;
  uint64_t high_ = 0;
};

// The same stream a word at a time, as shuffles read it: TensorFlow picks one of n items as `words() % n`.
class PhiloxWords {
 public:
  PhiloxWords() = default;
  // Starts `skipped` words into the stream, so a count of the words used is all the state there is to save.
  explicit PhiloxWords(Philox blocks, uint64_t skipped = 0) : blocks_(blocks) {
    blocks_.Skip(skipped / kBlockSize);
    for (uint64_t i = 0; i < skipped % kBlockSize; ++i) (*this)();
  }

  uint32_t operator()() {
    if (next_ == kBlockSize) {
      block_ = blocks_();
      next_ = 0;
    }
    return block_[next_++];
  }

 private:
  static constexpr size_t kBlockSize = 4;

  Philox blocks_;
  Philox::Block block_{};
  size_t next_ = kBlockSize;
};

// Uniform in [0, 1): random bits fill the mantissa of a number in [1, 2).
inline float UniformFloat(uint32_t word) {
  return std::bit_cast<float>(0x3F800000U | (word & 0x7FFFFFU)) - 1;
}
inline double UniformDouble(uint32_t first, uint32_t second) {
  return std::bit_cast<double>(uint64_t{0x3FF00000U | (first & 0xFFFFFU)} << 32 | second) - 1;
}

}  // namespace runnel
