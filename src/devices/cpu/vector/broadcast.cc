#include "devices/cpu/vector/broadcast.h"

#include <algorithm>

#include "devices/cpu/vector/convert.h"

namespace runnel::cpu {

Broadcaster::Broadcaster(const Tensor& values, const Shape& full)
    : data_(values.data<std::byte>()), element_bytes_(static_cast<int64_t>(ElementSize(values.dtype()))) {
  const Shape& shape = values.shape();
  int64_t stride = 1;
  int64_t covered = 1;
  for (int back = 1; back <= full.rank(); ++back) {
    const int64_t size = full[full.rank() - back];
    if (size == 1) continue;
    const bool repeats = back > shape.rank() || shape[shape.rank() - back] == 1;
    if (sizes_.empty() || repeats != (strides_.back() == 0)) {
      sizes_.push_back(1);
      strides_.push_back(repeats ? 0 : stride);
    }
    sizes_.back() *= size;
    covered *= size;
    if (!repeats) {
      stride *= size;
      period_ = covered;
    }
  }
}

const std::byte* Broadcaster::At(int64_t position) const {
  const std::byte* element = data_;
  for (size_t axis = 0; position > 0 && axis < sizes_.size(); position /= sizes_[axis++]) {
    element += position % sizes_[axis] * strides_[axis] * element_bytes_;
  }
  return element;
}

const std::byte* Broadcaster::Find(int64_t position, int64_t count) const {
  return strides_[0] != 0 && position % sizes_[0] + count <= sizes_[0] ? At(position) : nullptr;
}

void Broadcaster::Read(int64_t position, int64_t count, std::byte* buffer) const {
  const int64_t length = sizes_[0];
  while (count > 0) {
    const int64_t column = position % length;
    const int64_t row = position / length % sizes_[1];
    // Whole rows as far as the second axis goes, or else a part of one.
    const int64_t run = std::min(count, length - column);
    const int64_t rows = run == length ? std::min(count / length, sizes_[1] - row) : 1;
    ExpandRows(element_bytes_, At(position), strides_[1], strides_[0] == 0, rows, run, buffer);
    position += rows * run;
    buffer += rows * run * element_bytes_;
    count -= rows * run;
  }
}

}  // namespace runnel::cpu
