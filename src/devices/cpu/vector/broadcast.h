#pragma once

#include <cstdint>

#include "core/shapes.h"
#include "runnel/tensor.h"

namespace runnel::cpu {

// Reads elements of 4 or 8 bytes as if they had been broadcast to a larger shape.
class Broadcaster {
 public:
  // `values` broadcast to `full`, and have more than one element but fewer than `full`.
  Broadcaster(const Tensor& values, const Shape& full);

  // The elements repeat after this many.
  int64_t period() const { return period_; }

  // Elements [position, position + count), where the position counts modulo the period. Writes them to
  // `buffer`, and up to kVectorBytes more.
  void Read(int64_t position, int64_t count, std::byte* buffer) const;
  // The same elements where they lie, if they are adjacent. Otherwise null.
  const std::byte* Find(int64_t position, int64_t count) const;

 private:
  const std::byte* At(int64_t position) const;

  const std::byte* data_;
  int64_t element_bytes_;
  // The innermost axis comes first. Copied and repeated axes take turns, and there are two at least.
  Dims sizes_;
  Dims strides_;
  int64_t period_ = 1;
};

}  // namespace runnel::cpu
