// The tiles into which Winograd's method cuts a convolution, whatever multiplies their points.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "devices/cpu/dense/conv.h"
#include "devices/cpu/dense/winograd_transforms.h"

namespace runnel::cpu::dense {

// Keeps the points of a tile, which are written together, out of each other's cache sets.
inline constexpr int64_t kPointStagger = 16;

int64_t CountTiles(const Sweep& sweep, int side);

// A tile that is refused is left for the direct method in float32. That must depend on its own pixels alone,
// not on other images or on the threads.
class WinogradTiles {
 public:
  // A tile's first output, and how many of its outputs lie within the image.
  struct Place {
    int64_t image, y, x;
    int rows, columns;
  };
  using Pixels = std::array<const float*, WinogradTransforms::kMaxPoints>;

  WinogradTiles(const BoundConv& conv, int side, const Tensor& images, float* out);

  const WinogradTransforms& transforms() const { return transforms_; }
  int points() const { return (side_ + 2) * (side_ + 2); }
  int64_t count() const { return std::ssize(is_refused_); }
  // How many blocks of at most `most` tiles to make, each of which is a task for each part of the columns.
  int64_t CountBlocks(int64_t most, int64_t column_parts, int threads) const;

  Place PlaceOf(int64_t tile) const;
  // The next tile's, without the divisions.
  Place After(const Place& place) const;
  // The address of each input pixel.
  void Find(const Place& place, Pixels& pixels) const;
  // Transforms the sums of `width` output channels, and writes their results.
  void Finish(const Place& place, int64_t column, int64_t width, WinogradTransforms::Points sums) const;

  // Threads that share a tile give the same verdict.
  void Refuse(int64_t tile);
  bool is_refused(int64_t tile) const { return is_refused_[tile].load(std::memory_order_relaxed); }
  absl::Status RunRefused(Context& context) const;

 private:
  using Offsets = std::array<int64_t, WinogradTransforms::kMaxPoints>;

  Place PlaceAt(int64_t image, int64_t y, int64_t x) const;
  // The number of the output pixel that starts one of a tile's rows.
  int64_t PixelAt(const Place& place, int row) const;

  const BoundConv& conv_;
  const Tensor& images_;
  float* const out_;
  const WinogradTransforms& transforms_;
  const int side_;
  const int64_t across_, down_;  // Tiles in an image.
  const std::vector<float> zeros_;
  Offsets input_offsets_{}, output_offsets_{};  // Of a tile's pixels, from its first.
  std::vector<std::atomic<bool>> is_refused_;
  std::atomic<bool> has_refused_ = false;
};

}  // namespace runnel::cpu::dense
