// The transforms of Winograd's F(m x m, 3 x 3), for m of 2 and 4. A tile of m + 2 input pixels a side becomes
// as many points, and at each point the convolution is one matrix product over the channels.
#pragma once

#include <cstdint>

#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

struct WinogradTransforms {
  static constexpr int kMaxPoints = 36;

  // Where point p of a tile starts: at data + p * stride. Its channels are filled up to whole vectors.
  struct Points {
    float* data;
    int64_t stride;
  };

  // `taps` has a row for each of the nine taps. `scale` has a factor for each column, or is null.
  void (*filter)(const Matrix& taps, const float* scale, Points points);
  // `pixels` has the address of each input pixel of the tile.
  void (*input)(const float* const* pixels, int64_t channels, Points points);
  // `offsets` has the place in `out` of each output pixel of the tile, negative for one beyond the image.
  // Applies all of the epilogue but its activation.
  void (*output)(Points points, int64_t channels, const Epilogue& epilogue, const int64_t* offsets,
                 float* out);
};

const WinogradTransforms& WinogradTransformsFor(int side);

}  // namespace runnel::cpu::dense
