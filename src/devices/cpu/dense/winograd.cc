// 3x3 convolutions in a quarter to a half of the multiplications.
#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "core/prefetch.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/conv.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/dense/winograd_guard.h"
#include "devices/cpu/dense/winograd_transforms.h"

namespace runnel::cpu::dense {
namespace {

// The transformed inputs and sums of this many tiles stay in the second-level cache.
constexpr int64_t kBlockTiles = 30;

constexpr int64_t kShortPixel = 64;  // In channels.

// Keeps the points of a tile, which are written together, out of each other's cache sets.
constexpr int64_t kStagger = 16;

int64_t CountTiles(const Sweep& sweep, int side) {
  return sweep.batch * CeilDiv(sweep.height().output, side) * CeilDiv(sweep.width().output, side);
}

// A task is a block of tiles and a panel of output channels. Tiles that the guard refuses are left for the
// direct method. That depends on a tile's own pixels alone, not on other images or on the threads.
class Winograd {
 public:
  Winograd(const BoundConv& conv, int side, const float* importance)
      : conv_(conv),
        guard_(WinogradGuardFor(side)),
        importance_(importance),
        transforms_(WinogradTransformsFor(side)),
        side_(side),
        points_((side + 2) * (side + 2)),
        across_(CeilDiv(conv.sweep.width().output, side)),
        down_(CeilDiv(conv.sweep.height().output, side)),
        channels_(conv.sweep.channels),
        // A panel has the rows of each point after those of the one before, so it is read as one stream.
        panels_(Panels::Layout(points_ * channels_, conv.outputs)),
        is_refused_(CountTiles(conv.sweep, side)) {
    const auto list = [](int size, int64_t width, int64_t channels, Offsets& offsets) {
      Grid grid(size, width * channels);
      grid.Append(size, channels);
      grid.Offsets(0, grid.size(), offsets.data());
    };
    list(side + 2, conv.sweep.width().input, channels_, input_offsets_);
    list(side, conv.sweep.width().output, conv.outputs, output_offsets_);
  }

  absl::Status Run(Context& context, const Tensor& images, float* out) {
    RETURN_IF_ERROR(RunAdmitted(context, images.data<float>(), out));
    return has_refused_ ? RunRefused(context, images, out) : absl::OkStatus();
  }

 private:
  using Offsets = std::array<int64_t, WinogradTransforms::kMaxPoints>;

  // A tile's first output, and how many of its outputs lie within the image.
  struct Place {
    int64_t image, y, x;
    int rows, columns;
  };

  absl::Status RunAdmitted(Context& context, const float* images, float* out) {
    Tensor holder;
    ASSIGN_OR_RETURN(panels_.data,
                     conv_.filter->Packed(context, side_ / 2, panels_.size(), holder,
                                          [&](float* packed) { return Pack(context, packed); }));
    const int threads = ThreadsFor(context, conv_.flops() / 2);
    const int64_t tiles = CountTiles(conv_.sweep, side_);
    // Blocks are shared out evenly, as long as each still fills a register tile.
    int64_t blocks = CeilDiv(tiles, kBlockTiles);
    if (blocks > 1 || panels_.count < threads) {
      blocks = std::min(CeilDiv(blocks, threads) * threads, std::max<int64_t>(tiles / TileSet::kMaxRows, 1));
    }
    // The scratch has a matrix of [tiles, channels] for each point of the transform, and then one of
    // [tiles, panel] for each.
    const int64_t most = CeilDiv(tiles, blocks), pixel_size = panels_.tiles->Padded(channels_);
    const int64_t input_stride = most * pixel_size + kStagger,
                  output_stride = most * panels_.width + kStagger;
    const std::vector<float> zeros(channels_);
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
      Place place = PlaceOf(first);
      for (int64_t tile = first; tile < end; ++tile, place = After(place)) {
        if (!is_transformed &&
            !TransformInput(place, images, zeros.data(), {inputs + input_rows[count], input_stride})) {
          is_refused_[tile].store(true, std::memory_order_relaxed);
          has_refused_.store(true, std::memory_order_relaxed);
        }
        if (!is_refused_[tile].load(std::memory_order_relaxed)) admitted[count++] = place;
      }
      if (count == 0) return;
      Product product{
          .a = inputs, .runs = {.length = channels_}, .b = panels_.Slice(panel, panel + 1), .out = sums};
      product.b.depth = channels_;
      product.b.columns = product.b.StrideOf(0);
      MultiplyStack(product, {input_rows, output_rows, count}, {points_, input_stride, output_stride});
      for (int64_t row = 0; row < count; ++row) {
        TransformOutput(admitted[row], panel, {sums + output_rows[row], output_stride}, out);
      }
    };
    return RunTasks(context, threads, blocks * panels_.count, points_ * (input_stride + output_stride), run);
  }

  absl::Status RunRefused(Context& context, const Tensor& images, float* out) const {
    std::vector<int64_t> refused;
    for (int64_t tile = 0; tile < std::ssize(is_refused_); ++tile) {
      if (is_refused_[tile].load(std::memory_order_relaxed)) refused.push_back(tile);
    }
    ASSIGN_OR_RETURN(const DirectConv direct, DirectConv::Prepare(context, conv_, images));
    const Product product = direct.ProductOf(0, out);
    const int64_t count = std::ssize(refused), panels = product.b.count;
    const int threads = ThreadsFor(
        context, conv_.flops() * static_cast<double>(count) / static_cast<double>(is_refused_.size()));
    const int64_t blocks = CeilDiv(count, RowList::kBlock / 2 / side_ / side_);
    return RunTasks(context, threads, blocks * panels, [&](int64_t task) {
      const int64_t block = task / panels, panel = task % panels;
      int64_t windows[RowList::kBlock], outputs[RowList::kBlock], rows = 0;
      for (int64_t index = PartStart(count, blocks, block); index < PartStart(count, blocks, block + 1);
           ++index) {
        const Place place = PlaceOf(refused[index]);
        for (int y = 0; y < place.rows; ++y, rows += place.columns) {
          product.a_rows.Offsets(PixelAt(place, y), place.columns, windows + rows);
          product.out_rows.Offsets(PixelAt(place, y), place.columns, outputs + rows);
        }
      }
      MultiplyRows(product.Slice(panel, panel + 1), {windows, outputs, rows});
    });
  }

  Place PlaceAt(int64_t image, int64_t y, int64_t x) const {
    const auto within = [&](int64_t left) { return static_cast<int>(std::min<int64_t>(side_, left)); };
    return {image, y, x, within(conv_.sweep.height().output - y), within(conv_.sweep.width().output - x)};
  }

  Place PlaceOf(int64_t tile) const {
    const int64_t row = tile / across_;
    return PlaceAt(row / down_, row % down_ * side_, tile % across_ * side_);
  }

  // The next tile's, without the divisions.
  Place After(const Place& place) const {
    if (place.x + side_ < conv_.sweep.width().output) return PlaceAt(place.image, place.y, place.x + side_);
    if (place.y + side_ < conv_.sweep.height().output) return PlaceAt(place.image, place.y + side_, 0);
    return PlaceAt(place.image + 1, 0, 0);
  }

  // The number of the output pixel that starts one of a tile's rows.
  int64_t PixelAt(const Place& place, int row) const {
    return (place.image * conv_.sweep.height().output + place.y + row) * conv_.sweep.width().output + place.x;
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
        transforms_.filter(taps, scale, {packed + panels_.OffsetOf(panel) + c * stride, channels_ * stride});
      }
    });
  }

  // False if the guard refuses the tile.
  bool TransformInput(const Place& place, const float* images, const float* zeros,
                      WinogradTransforms::Points points) const {
    const Axis &height = conv_.sweep.height(), &width = conv_.sweep.width();
    const int64_t top = place.y - height.before, left = place.x - width.before;
    const int64_t size = side_ + 2, line = width.input * channels_;
    const int64_t corner = (place.image * height.input + top) * line + left * channels_;
    const float* pixels[WinogradTransforms::kMaxPoints];
    if (top >= 0 && top + size <= height.input && left >= 0 && left + size <= width.input) {
#pragma GCC unroll 36
      for (int point = 0; point < WinogradTransforms::kMaxPoints; ++point)
        pixels[point] = images + corner + input_offsets_[point];
      // What the next tile adds, in lines that the tiles above have not read. The processor foresees long
      // pixels itself.
      for (int64_t y = 2; y < size && channels_ <= kShortPixel && left + size + side_ <= width.input; ++y)
        PrefetchBytes(pixels[y * size] + size * channels_, side_ * channels_ * sizeof(float) - 1);
    } else {
      const int64_t begin = std::clamp<int64_t>(-left, 0, size),
                    end = std::clamp(width.input - left, begin, size);
      std::fill_n(pixels, size * size, zeros);
      for (int64_t y = std::max<int64_t>(-top, 0); y < std::min(size, height.input - top); ++y) {
        for (int64_t x = begin; x < end; ++x)
          pixels[y * size + x] = images + (corner + input_offsets_[y * size + x]);
      }
    }
    if (!guard_.admits(pixels, channels_, importance_, place.rows, place.columns)) return false;
    transforms_.input(pixels, channels_, points);
    return true;
  }

  void TransformOutput(const Place& place, int64_t panel, WinogradTransforms::Points points,
                       float* out) const {
    const int64_t column = panel * panels_.width, first = PixelAt(place, 0) * conv_.outputs + column;
    Offsets clipped;
    const bool is_whole = place.rows == side_ && place.columns == side_;
    for (int pixel = 0; !is_whole && pixel < side_ * side_; ++pixel)
      clipped[pixel] =
          pixel / side_ < place.rows && pixel % side_ < place.columns ? output_offsets_[pixel] : -1;
    const Offsets& offsets = is_whole ? output_offsets_ : clipped;
    transforms_.output(points, panels_.WidthOf(panel), conv_.epilogue.At(column, first), offsets.data(),
                       out + first);
    if (const std::optional<op::Activation>& activation = conv_.epilogue.nonlinearity.activation) {
      for (int y = 0; y < place.rows; ++y)
        Activate(*activation, out + first, offsets.data() + y * side_, place.columns, panels_.WidthOf(panel));
    }
  }

  const BoundConv& conv_;
  const WinogradGuard& guard_;
  const float* importance_;
  const WinogradTransforms& transforms_;
  const int side_, points_;
  const int64_t across_, down_;  // Tiles in an image.
  const int64_t channels_;
  Panels panels_;
  Offsets input_offsets_{}, output_offsets_{};  // Of a tile's pixels, from its first.
  // By tile. Threads that share a block write the same verdicts.
  std::vector<std::atomic<bool>> is_refused_;
  std::atomic<bool> has_refused_ = false;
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
  RETURN_IF_ERROR(Winograd(conv, side, survey).Run(context, images, out));
  return true;
}

}  // namespace runnel::cpu::dense
