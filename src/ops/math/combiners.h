// The associative operations of reductions, scans and segments.
#pragma once

#include <limits>

#include "graph/define.h"
#include "ops/math/map_elements.h"

namespace runnel {

struct Summing {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Neutral() {
    return T(0);
  }
  template <class T>
  static T Combine(T a, T b) {
    return static_cast<T>(Wrapping(a) + Wrapping(b));
  }
};

struct Multiplying {
  static constexpr DTypeSet kTypes = kNumeric;
  template <class T>
  static T Neutral() {
    return T(1);
  }
  template <class T>
  static T Combine(T a, T b) {
    return static_cast<T>(Wrapping(a) * Wrapping(b));
  }
};

struct Maximizing {
  static constexpr DTypeSet kTypes = kReal | DType::kBool;
  template <class T>
  static T Neutral() {
    if constexpr (std::is_floating_point_v<T>) return -std::numeric_limits<T>::infinity();
    return std::numeric_limits<T>::lowest();
  }
  template <class T>
  static T Combine(T a, T b) {
    return Larger(a, b);
  }
};

struct Minimizing {
  static constexpr DTypeSet kTypes = kReal | DType::kBool;
  template <class T>
  static T Neutral() {
    if constexpr (std::is_floating_point_v<T>) return std::numeric_limits<T>::infinity();
    return std::numeric_limits<T>::max();
  }
  template <class T>
  static T Combine(T a, T b) {
    return Smaller(a, b);
  }
};

// One kind of reduction on one dtype, compiled once for every op that reduces.
struct Reducer {
  ReduceKind kind;
  int64_t width;  // Of an element, in bytes.
  void (*fill_neutral)(std::byte* out, int64_t count);
  // Each of `count` totals takes in one element.
  void (*accumulate)(std::byte* totals, const std::byte* elements, int64_t count);
  // Reduces each of `rows` adjacent rows to one element.
  void (*reduce_rows)(std::byte* out, const std::byte* elements, int64_t rows, int64_t length);
  // Only for a mean. Integers truncate, and stay as they are when the divisor is zero.
  void (*divide)(std::byte* totals, int64_t count, int64_t divisor);
};

// Throws unless the node's first input suits the kind.
Reducer ReducerFor(const NodeSpec& node, ReduceKind kind);

}  // namespace runnel
