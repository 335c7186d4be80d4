// Decides where Winograd's method is about as accurate as the direct one.
//
// The direct method's error is a small multiple of the sum of |weight * input| over an output's own window.
// Winograd's mixes all nine taps with all the pixels of a tile, so its error follows the largest of those
// products. The two agree when the filter is even, and each window holds a fair share of its tile.
#pragma once

#include <cstdint>

#include "devices/cpu/dense/tile.h"

namespace runnel::cpu::dense {

struct WinogradGuard {
  // Whether a filter is even: each weight is roughly its input channel's importance times a size for its
  // output channel. Masked, sparse and grouped filters are not. Nor are those whose users count on exact
  // signs or sums: an output channel of one sign, or of round numbers. `filter` has a row for each tap and
  // input channel. Writes each input channel's importance, from 0 to 1, filled up to whole vectors with
  // zeros.
  bool (*survey)(const Matrix& filter, float* importance);
  // Whether a tile of input pixels is finite and even enough for its first `rows` by `columns` outputs.
  bool (*admits)(const float* const* pixels, int64_t channels, const float* importance, int rows,
                 int columns);
};

// For tiles of that many outputs a side.
const WinogradGuard& WinogradGuardFor(int side);

}  // namespace runnel::cpu::dense
