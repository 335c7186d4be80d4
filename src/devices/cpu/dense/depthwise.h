// The vector loop of a depthwise convolution.
#pragma once

#include <cstdint>

#include "devices/cpu/dense/epilogue.h"

namespace runnel::cpu::dense {

// One line of output. Input pixels and the filter's taps are filled up to whole vectors.
struct DepthwiseLine {
  const float* const* lines;  // The padded input line under each line of the filter.
  int64_t height, width;      // Of the filter.
  int64_t stride, dilation;   // Along the line.
  int64_t pixel_stride;
  const float* filter;
  int64_t tap_stride;
  ColumnSteps steps;
  const float* bias;  // May be null.
  Bounds bounds;
  int64_t channels, pixels;
  float* out;
  int64_t out_stride;
};

void ConvolveLine(const DepthwiseLine& line);

}  // namespace runnel::cpu::dense
