// 3x3 convolutions in a quarter to a half of the multiplications.
#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/conv.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/dense/winograd_guard.h"
#include "devices/cpu/dense/winograd_tiles.h"

namespace runnel::cpu::dense {
namespace {

// The transformed inputs and sums of this many tiles stay in the second-level cache.
constexpr int64_t kBlockTiles = 30;

// A task is a block of tiles and a panel of output channels. The guard says which tiles to refuse.
class Winograd {
 public:
  Winograd(const BoundConv& conv, int side, const float* importance, const Tensor& images, float* out)
      : conv_(conv),
        tiles_(conv, side, images, out),
        guard_(WinogradGuardFor(side)),
        importance_(importance),
        side_(side),
        points_(tiles_.points()),
        channels_(conv.sweep.channels),
        // A panel has the rows of each point after those of the one before, so it is read as one stream.
        panels_(Panels::Layout(points_ * channels_, conv.outputs)) {}

  absl::Status Run(Context& context) {
    RETURN_IF_ERROR(RunAdmitted(context));
    return tiles_.RunRefused(context);
  }

 private:
  using Place = WinogradTiles::Place;

  absl::Status RunAdmitted(Context& context) {
    Tensor holder;
    ASSIGN_OR_RETURN(panels_.data,
                     conv_.filter->Packed(context, side_ / 2, panels_.size(), holder,
                                          [&](float* packed) { return Pack(context, packed); }));
    const int threads = ThreadsFor(context, conv_.flops() / 2);
    const int64_t tiles = tiles_.count();
    const int64_t blocks = tiles_.CountBlocks(kBlockTiles, panels_.count, threads);
    // The scratch has a matrix of [tiles, channels] for each point of the transform, and then one of
    // [tiles, panel] for each.
    const int64_t most = CeilDiv(tiles, blocks), pixel_size = panels_.tiles->Padded(channels_);
    const int64_t input_stride = most * pixel_size + kPointStagger,
                  output_stride = most * panels_.width + kPointStagger;
    int64_t input_rows[RowList::kBlock], output_rows[RowList::kBlock];
    Grid(most, pixel_size).Offsets(0, most, input_rows);
    Grid(most, panels_.width).Offsets(0, most, output_rows);

    const auto run = [&](int64_t task, Scratch scratch) {
      const int64_t block = task / panels_.count, panel = task % panels_.count;
      float *const inputs = scratch.memory, *const sums = inputs + points_ * input_stride;
      const bool is_transformed =
          scratch.previous_task >= 0 && scratch.previous_task / panels_.count == block;
      Place admitted[kBlockTiles];
      int64_t count = 0;
      const int64_t first = PartStart(tiles, blocks, block), end = PartStart(tiles, blocks, block + 1);
      Place place = tiles_.PlaceOf(first);
      for (int64_t tile = first; tile < end; ++tile, place = tiles_.After(place)) {
        if (!is_transformed && !TransformInput(place, {inputs + input_rows[count], input_stride}))
          tiles_.Refuse(tile);
        if (!tiles_.is_refused(tile)) admitted[count++] = place;
      }
      if (count == 0) return;
      Product product{
          .a = inputs, .runs = {.length = channels_}, .b = panels_.Slice(panel, panel + 1), .out = sums};
      product.b.depth = channels_;
      product.b.columns = product.b.StrideOf(0);
      MultiplyStack(product, {input_rows, output_rows, count}, {points_, input_stride, output_stride});
      for (int64_t row = 0; row < count; ++row) {
        tiles_.Finish(admitted[row], panel * panels_.width, panels_.WidthOf(panel),
                      {sums + output_rows[row], output_stride});
      }
    };
    return RunTasks(context, threads, blocks * panels_.count, points_ * (input_stride + output_stride), run);
  }

  absl::Status Pack(const Context& context, float* packed) const {
    const int64_t outputs = conv_.outputs;
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(panels_.size()));
    return RunTasks(context, threads, panels_.count, [&](int64_t panel) {
      const int64_t column = panel * panels_.width, stride = panels_.StrideOf(panel);
      const float* scale = conv_.filter->scale() ? conv_.filter->scale() + column : nullptr;
      for (int64_t c = 0; c < channels_; ++c) {
        // The 3x3 taps of input channel c, as rows.
        const Matrix taps{conv_.matrix.data + c * outputs + column, 9, panels_.WidthOf(panel),
                          channels_ * outputs};
        tiles_.transforms().filter(taps, scale,
                                   {packed + panels_.OffsetOf(panel) + c * stride, channels_ * stride});
      }
    });
  }

  // False if the guard refuses the tile.
  bool TransformInput(const Place& place, WinogradTransforms::Points points) const {
    WinogradTiles::Pixels pixels;
    tiles_.Find(place, pixels);
    if (!guard_.admits(pixels.data(), channels_, importance_, place.rows, place.columns)) return false;
    tiles_.transforms().input(pixels.data(), channels_, points);
    return true;
  }

  const BoundConv& conv_;
  WinogradTiles tiles_;
  const WinogradGuard& guard_;
  const float* importance_;
  const int side_, points_;
  const int64_t channels_;
  Panels panels_;
};

}  // namespace

int WinogradTileSide(const BoundConv& conv) {
  const Sweep& sweep = conv.sweep;
  const auto fits = [](const Axis& axis) { return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (sweep.rank != 2 || conv.groups != 1 || !fits(sweep.height()) || !fits(sweep.width()) ||
      sweep.channels < kWinogradChannels) {
    return 0;
  }
  // In multiplications. Reading a weight from memory takes as long as using it for so many rows, and packing
  // it for so many more; transforming a point of one channel takes as long as so many multiplications.
  constexpr double kReadRows = 14, kPackRows = 20, kTransform = 8;
  const auto channels = static_cast<double>(sweep.channels), outputs = static_cast<double>(conv.outputs);
  const auto product_cost = [&](int points, int64_t rows) {
    const double packing = conv.filter->is_constant() ? 0 : kPackRows;
    return points * channels * outputs * (std::max(static_cast<double>(rows), kReadRows) + packing);
  };
  int best_side = 0;
  double best_cost = product_cost(9, sweep.pixels());
  for (const int side : {2, 4}) {
    const int points = (side + 2) * (side + 2);
    const int64_t tiles = CountTiles(sweep, side);
    const double cost =
        product_cost(points, tiles) + kTransform * points * static_cast<double>(tiles) * (channels + outputs);
    if (cost < best_cost) {
      best_side = side;
      best_cost = cost;
    }
  }
  return best_side;
}

absl::StatusOr<bool> RunWinograd(Context& context, const BoundConv& conv, int side, const Tensor& images,
                                 float* out) {
  // The importance of each channel, and then the verdict.
  const int64_t verdict = Tiles().Padded(conv.sweep.channels);
  Tensor holder;
  ASSIGN_OR_RETURN(const float* survey,
                   conv.filter->Packed(context, Weights::kSurveyForm, verdict + 1, holder, [&](float* to) {
                     to[verdict] = WinogradGuardFor(side).survey(conv.matrix, to) ? 1 : 0;
                     return absl::OkStatus();
                   }));
  if (survey[verdict] == 0) return false;
  RETURN_IF_ERROR(Winograd(conv, side, survey, images, out).Run(context));
  return true;
}

}  // namespace runnel::cpu::dense
