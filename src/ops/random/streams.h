// Where random ops get their bits.
//
// Every sampler is a pure core op whose first input is a stream: a uint64 vector of a Philox counter's two
// halves and its key. TensorFlow's families of random ops differ only in where that comes from.
#pragma once

#include <cmath>
#include <numbers>

#include "graph/define.h"
#include "ops/random/philox.h"

namespace runnel {

// What a stateful op sets aside for each of its outputs, whether or not it needs them.
inline constexpr int64_t kBlocksPerOutput = 256;

enum class Source : uint8_t {
  kNode,       // The attributes seed and seed2, and a counter that the session keeps for the node.
  kSeed,       // The input seed.
  kKey,        // The inputs key, counter and alg.
  kGenerator,  // The variable of a tf.random.Generator.
};

// What an op sets aside for an output whose sizes are the elements of `shape`.
Value BlocksFor(Value shape);

// Throws unless the node's first input has a stream's dtype.
inline void ExpectStream(const NodeSpec& node) { node.Expect(0, DType::kUInt64); }
absl::StatusOr<Philox> PhiloxOf(const Tensor& stream);

// Two standard normal numbers from two uniform ones, by the transform of Box and Muller.
template <class T>
std::array<T, 2> NormalPair(T first, T second) {
  const T radius = std::sqrt(-2 * std::log(std::max(first, T(1e-7))));
  const auto angle = static_cast<T>(2 * std::numbers::pi * second);
  return {std::sin(angle) * radius, std::cos(angle) * radius};
}

// The next uniform float or double in [0, 1).
template <class T>
T NextUniform(PhiloxWords& words) {
  const uint32_t first = words();
  if constexpr (std::is_same_v<T, float>) {
    return UniformFloat(first);
  } else {
    return UniformDouble(first, words());
  }
}

template <class T>
std::array<T, 2> NextNormalPair(PhiloxWords& words) {
  const T first = NextUniform<T>(words);
  return NormalPair(first, NextUniform<T>(words));
}

inline constexpr int kPhilox = 1, kThreefry = 2, kAnyAlgorithm = 3;  // TensorFlow's numbers for algorithms.

}  // namespace runnel
