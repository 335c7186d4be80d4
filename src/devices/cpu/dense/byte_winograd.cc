// Winograd's method on codes. Each point of each tile is a row with a scale of its own.
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_codes.h"
#include "devices/cpu/dense/byte_conv.h"
#include "devices/cpu/dense/byte_sums.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/dense/winograd_tiles.h"

namespace runnel::cpu::dense {
namespace {

constexpr int kTaps = 9, kMaxPoints = WinogradTransforms::kMaxPoints;

// In tiles of two a side, the point that sums four pixels. Neighbours are alike, so it is far larger than the
// others, and bytes get a second product for what its weights lose.
constexpr int64_t kSumPoint = 5;

int64_t ProductsOf(const WinogradTiles& tiles, Coding coding) {
  return tiles.points() + (coding == Coding::kBytes ? 1 : 0);
}

// One matrix, which has a group of columns for each product, then the next group for each, and so on.
absl::StatusOr<ByteWeights> TransformFilter(Context& context, const BoundConv& conv,
                                            const ByteWeights& filter, const WinogradTiles& tiles) {
  const int64_t channels = filter.channels(), products = ProductsOf(tiles, filter.coding);
  const auto write = [&](int64_t first, const FloatGroup& group, float* /*scratch*/) {
    const int64_t product = first / kGroupColumns % products,
                  point = product < tiles.points() ? product : kSumPoint;
    const int64_t column = first / kGroupColumns / products * kGroupColumns;
    const int64_t width = std::min(kGroupColumns, conv.outputs - column);
    // What each tap adds to each point is the transform of a filter with that tap alone.
    float identity[kTaps * kTaps] = {}, shares[kMaxPoints][kGroupColumns];
    for (int64_t tap = 0; tap < kTaps; ++tap) identity[tap * (kTaps + 1)] = 1;
    tiles.transforms().filter(Matrix::RowMajor(identity, kTaps, kTaps), nullptr, {shares[0], kGroupColumns});
    const float* const scale = conv.filter->scale();
    for (int64_t c = 0; c < channels; ++c) {
      float sums[kGroupColumns] = {};
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        const float share = shares[point][tap];
        const float* const from = conv.matrix.data + (tap * channels + c) * conv.outputs + column;
        for (int64_t j = 0; j < width && share != 0; ++j) sums[j] += share * from[j];
      }
      for (int64_t j = 0; j < width && scale != nullptr; ++j) sums[j] *= scale[column + j];
      std::ranges::copy(sums, group.data + c * group.stride);
    }
    if (product != point) KeepRoundingErrors(group, filter.channel_factors, 1);
  };
  return filter.Derive(
      context, *conv.filter,
      filter.coding == Coding::kBytes ? Weights::kByteWinogradForm : Weights::kShortWinogradForm,
      filter.coding, channels, products * filter.padded_columns(), 0, write);
}

// A task is a block of tiles and a group of output channels. Tiles that are not finite are refused, so that
// they spoil no more than their windows.
absl::Status RunFinite(const Context& context, const BoundConv& conv, const ByteWeights& b,
                       WinogradTiles& tiles) {
  const int64_t points = tiles.points(), products = ProductsOf(tiles, b.coding),
                groups = b.groups() / products;
  const int threads = b.ThreadsToMultiply(context, tiles.count());
  const int64_t blocks = tiles.CountBlocks(kGroupRows, groups, threads);
  // The scratch has one tile's points, and then the codes and the sums of the block at each point.
  const int64_t tile_floats = points * b.padded_depth(),
                code_floats = ByteRows::FloatsFor(kGroupRows, b.row_bytes());
  const int64_t sum_floats = CeilDiv(tiles.count(), blocks) * kGroupColumns + kPointStagger;

  const auto run = [&](int64_t task, Scratch scratch) {
    const int64_t block = task / groups, group = task % groups;
    float* const sums = scratch.memory + tile_floats + points * code_floats;
    ByteRows rows[kMaxPoints];
    for (int64_t point = 0; point < points; ++point)
      rows[point] =
          ByteRows::In(scratch.memory + tile_floats + point * code_floats, kGroupRows, b.row_bytes());
    if (scratch.previous_task < 0) std::fill_n(scratch.memory, tile_floats, 0.0F);
    const bool is_transformed = scratch.previous_task >= 0 && scratch.previous_task / groups == block;

    WinogradTiles::Place places[kGroupRows];
    const int64_t first = PartStart(tiles.count(), blocks, block);
    const int64_t count = PartStart(tiles.count(), blocks, block + 1) - first;
    for (int64_t row = 0; row < count; ++row) {
      places[row] = row == 0 ? tiles.PlaceOf(first) : tiles.After(places[row - 1]);
      if (is_transformed) continue;
      WinogradTiles::Pixels pixels;
      tiles.Find(places[row], pixels);
      tiles.transforms().input(pixels.data(), b.depth, {scratch.memory, b.padded_depth()});
      if (!QuantizeAcross(scratch.memory, b, std::span(rows, points), row)) tiles.Refuse(first + row);
    }
    for (int64_t point = 0; point < points; ++point)
      MultiplyGroup(rows[point], count, b, group * products + point, {}, sums + point * sum_floats,
                    kGroupColumns);
    if (products > points) {
      float* const to = sums + kSumPoint * sum_floats;
      MultiplyGroup(rows[kSumPoint], count, b, group * products + points, {.residual = to}, to,
                    kGroupColumns);
    }
    const int64_t column = group * kGroupColumns, width = std::min(kGroupColumns, conv.outputs - column);
    for (int64_t row = 0; row < count; ++row) {
      if (!tiles.is_refused(first + row))
        tiles.Finish(places[row], column, width, {sums + row * kGroupColumns, sum_floats});
    }
  };
  return RunTasks(context, threads, blocks * groups, tile_floats + points * (code_floats + sum_floats), run);
}

}  // namespace

absl::Status RunByteWinograd(Context& context, const BoundConv& conv, const ByteWeights& filter,
                             const Tensor& images, float* out) {
  WinogradTiles tiles(conv, filter.coding == Coding::kBytes ? 2 : 4, images, out);
  ASSIGN_OR_RETURN(const ByteWeights b, TransformFilter(context, conv, filter, tiles));
  RETURN_IF_ERROR(RunFinite(context, conv, b, tiles));
  return tiles.RunRefused(context);
}

}  // namespace runnel::cpu::dense
