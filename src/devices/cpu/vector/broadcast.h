#pragma once

#include <cstdint>

#include "core/shapes.h"

namespace runnel::cpu {

// Reads floats as if they had been broadcast to a larger shape.
class Broadcaster {
 public:
  // `shape` broadcasts to `full`, and has more than one element but fewer than `full`.
  Broadcaster(const float* data, const Shape& shape, const Shape& full);

  // The elements repeat after this many.
  int64_t period() const { return period_; }

  // Elements [position, position + count), where the position counts modulo the period. Writes them to
  // `buffer`, and up to kMaxLanes floats more.
  void Read(int64_t position, int64_t count, float* buffer) const;
  // The same elements where they lie, if they are adjacent. Otherwise null.
  const float* Find(int64_t position, int64_t count) const;

 private:
  const float* At(int64_t position) const;

  const float* data_;
  // The innermost axis comes first. Copied and repeated axes take turns, and there are two at least.
  Dims sizes_;
  Dims strides_;
  int64_t period_ = 1;
};

}  // namespace runnel::cpu
