// A convolution of few channels, on int16. Its windows overlap so much that rounding each by itself would
// cost more than multiplying it. So neighbours along a line share a scale, and are read where they lie.
#include <cmath>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_conv.h"
#include "devices/cpu/dense/byte_sums.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {

absl::Status RunShortLines(Context& context, const BoundConv& conv, const ByteWeights& filter,
                           const Tensor& images, float* out) {
  const Sweep& sweep = conv.sweep;
  ASSIGN_OR_RETURN(const PaddedImages padded, PaddedImages::Of(context, sweep, images));
  const std::vector<int64_t> starts = padded.RunOffsets(sweep, 1);
  // A line of the filter is whole words, perhaps with a zero at its end.
  const int64_t count = std::ssize(starts), length = filter.depth / count, even_length = length + length % 2;
  const auto write = [&](int64_t column, const FloatGroup& group, float* scratch) {
    ReadGroup(*conv.filter, conv.matrix, column, scratch);
    std::fill_n(group.data, group.depth * group.stride, 0.0F);
    for (int64_t line = 0; line < count; ++line)
      std::copy_n(scratch + line * length * group.stride, length * group.stride,
                  group.data + line * even_length * group.stride);
  };
  ASSIGN_OR_RETURN(const ByteWeights b,
                   filter.Derive(context, *conv.filter, Weights::kLinesForm, Coding::kShorts,
                                 count * even_length, filter.columns, filter.depth * kGroupColumns, write));

  const int64_t width = sweep.width().output, step = width > 1 ? sweep.width().stride * sweep.channels : 0;
  const int64_t most_terms = (std::min(width, kGroupRows) - 1) * step + even_length;
  const ByteLines lines{.row_stride = 2 * step,
                        .line_stride = CeilDiv(2 * most_terms, kChunk) * kChunk,
                        .length = 2 * even_length};
  const Grid windows = padded.Windows(sweep);
  // False, having done nothing, for several pixels that are not all finite.
  const auto convolve = [&](int64_t pixel, int64_t pixels, uint8_t* codes) {
    int64_t start = 0;
    windows.Offsets(pixel, 1, &start);
    const Runs runs{.length = (pixels - 1) * step + length, .offsets = starts.data(), .count = count};
    const float scale = QuantizeTogether(padded.values.data<float>() + start, runs, lines.line_stride, codes);
    if (std::isnan(scale) && pixels > 1) return false;
    RowScale scales[kGroupRows];
    std::fill_n(scales, pixels, RowScale{.scale = scale});
    for (int64_t group = 0; group < b.groups(); ++group) {
      const int64_t column = group * kGroupColumns, offset = pixel * b.columns + column;
      MultiplyGroup({.bytes = codes, .scales = scales, .lines = &lines}, pixels, b, group,
                    conv.epilogue.At(column, offset), out + offset, b.columns);
    }
    return true;
  };
  const int64_t parts = CeilDiv(width, kGroupRows);
  return RunTasks(context, b.ThreadsToMultiply(context, sweep.pixels()), sweep.pixels() / width * parts,
                  count * lines.line_stride / 4, [&](int64_t task, Scratch scratch) {
                    auto* const codes = reinterpret_cast<uint8_t*>(scratch.memory);
                    const int64_t x = task % parts * kGroupRows, first = task / parts * width + x;
                    const int64_t pixels = std::min(kGroupRows, width - x);
                    if (convolve(first, pixels, codes)) return;
                    for (int64_t pixel = first; pixel < first + pixels; ++pixel) convolve(pixel, 1, codes);
                  });
}

}  // namespace runnel::cpu::dense
