#include "devices/cpu/dense/winograd_tiles.h"

#include <algorithm>

#include "core/prefetch.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {

int64_t CountTiles(const Sweep& sweep, int side) {
  return sweep.batch * CeilDiv(sweep.height().output, side) * CeilDiv(sweep.width().output, side);
}

WinogradTiles::WinogradTiles(const BoundConv& conv, int side, const Tensor& images, float* out)
    : conv_(conv),
      images_(images),
      out_(out),
      transforms_(WinogradTransformsFor(side)),
      side_(side),
      across_(CeilDiv(conv.sweep.width().output, side)),
      down_(CeilDiv(conv.sweep.height().output, side)),
      zeros_(conv.sweep.channels),
      is_refused_(CountTiles(conv.sweep, side)) {
  const auto list = [](int size, int64_t width, int64_t channels, Offsets& offsets) {
    Grid grid(size, width * channels);
    grid.Append(size, channels);
    grid.Offsets(0, grid.size(), offsets.data());
  };
  list(side + 2, conv.sweep.width().input, conv.sweep.channels, input_offsets_);
  list(side, conv.sweep.width().output, conv.outputs, output_offsets_);
}

int64_t WinogradTiles::CountBlocks(int64_t most, int64_t column_parts, int threads) const {
  const int64_t blocks = CeilDiv(count(), most);
  if (blocks == 1 && column_parts >= threads) return 1;
  // Blocks are shared out evenly, as long as each still fills a register tile.
  return std::min(CeilDiv(blocks, threads) * threads, std::max<int64_t>(count() / TileSet::kMaxRows, 1));
}

WinogradTiles::Place WinogradTiles::PlaceAt(int64_t image, int64_t y, int64_t x) const {
  const auto within = [&](int64_t left) { return static_cast<int>(std::min<int64_t>(side_, left)); };
  return {image, y, x, within(conv_.sweep.height().output - y), within(conv_.sweep.width().output - x)};
}

WinogradTiles::Place WinogradTiles::PlaceOf(int64_t tile) const {
  const int64_t row = tile / across_;
  return PlaceAt(row / down_, row % down_ * side_, tile % across_ * side_);
}

WinogradTiles::Place WinogradTiles::After(const Place& place) const {
  if (place.x + side_ < conv_.sweep.width().output) return PlaceAt(place.image, place.y, place.x + side_);
  if (place.y + side_ < conv_.sweep.height().output) return PlaceAt(place.image, place.y + side_, 0);
  return PlaceAt(place.image + 1, 0, 0);
}

int64_t WinogradTiles::PixelAt(const Place& place, int row) const {
  return (place.image * conv_.sweep.height().output + place.y + row) * conv_.sweep.width().output + place.x;
}

void WinogradTiles::Find(const Place& place, Pixels& pixels) const {
  constexpr int64_t kShortPixel = 64;  // In channels.
  const float* const images = images_.data<float>();
  const int64_t channels = conv_.sweep.channels;
  const Axis &height = conv_.sweep.height(), &width = conv_.sweep.width();
  const int64_t top = place.y - height.before, left = place.x - width.before;
  const int64_t size = side_ + 2, line = width.input * channels;
  const int64_t corner = (place.image * height.input + top) * line + left * channels;
  if (top >= 0 && top + size <= height.input && left >= 0 && left + size <= width.input) {
#pragma GCC unroll 36
    for (int point = 0; point < WinogradTransforms::kMaxPoints; ++point)
      pixels[point] = images + corner + input_offsets_[point];
    // What the next tile adds, in lines that the tiles above have not read. The processor foresees long
    // pixels itself.
    for (int64_t y = 2; y < size && channels <= kShortPixel && left + size + side_ <= width.input; ++y)
      PrefetchBytes(pixels[y * size] + size * channels, side_ * channels * sizeof(float) - 1);
  } else {
    const int64_t begin = std::clamp<int64_t>(-left, 0, size),
                  end = std::clamp(width.input - left, begin, size);
    std::fill_n(pixels.begin(), size * size, zeros_.data());
    for (int64_t y = std::max<int64_t>(-top, 0); y < std::min(size, height.input - top); ++y) {
      for (int64_t x = begin; x < end; ++x)
        pixels[y * size + x] = images + (corner + input_offsets_[y * size + x]);
    }
  }
}

void WinogradTiles::Finish(const Place& place, int64_t column, int64_t width,
                           WinogradTransforms::Points sums) const {
  const int64_t first = PixelAt(place, 0) * conv_.outputs + column;
  Offsets clipped;
  const bool is_whole = place.rows == side_ && place.columns == side_;
  for (int pixel = 0; !is_whole && pixel < side_ * side_; ++pixel)
    clipped[pixel] =
        pixel / side_ < place.rows && pixel % side_ < place.columns ? output_offsets_[pixel] : -1;
  const Offsets& offsets = is_whole ? output_offsets_ : clipped;
  transforms_.output(sums, width, conv_.epilogue.At(column, first), offsets.data(), out_ + first);
  if (const std::optional<op::Activation>& activation = conv_.epilogue.nonlinearity.activation) {
    for (int y = 0; y < place.rows; ++y)
      Activate(*activation, out_ + first, offsets.data() + y * side_, place.columns, width);
  }
}

void WinogradTiles::Refuse(int64_t tile) {
  is_refused_[tile].store(true, std::memory_order_relaxed);
  has_refused_.store(true, std::memory_order_relaxed);
}

absl::Status WinogradTiles::RunRefused(Context& context) const {
  if (!has_refused_) return absl::OkStatus();
  std::vector<int64_t> refused;
  for (int64_t tile = 0; tile < std::ssize(is_refused_); ++tile) {
    if (is_refused(tile)) refused.push_back(tile);
  }
  ASSIGN_OR_RETURN(const DirectConv direct, DirectConv::Prepare(context, conv_, images_));
  const Product product = direct.ProductOf(0, out_);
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

}  // namespace runnel::cpu::dense
