// Expand, depthwise and project, fused by lines. The wide tensors between them never exist: each thread keeps
// a ring of the input lines under the filter, and projects a few output lines as soon as it has them.
#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/byte_conv.h"
#include "devices/cpu/dense/conv.h"
#include "devices/cpu/dense/depthwise.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

// Threads that share an image by lines repeat the work at their borders, so each needs this many pixels.
constexpr int64_t kPixelsEach = 90;
// About how many pixels a band has, when it has all the channels and when it has a slice.
constexpr int64_t kBandPixels = 112;
constexpr int64_t kSlicedBandPixels = 196;

// A task is a band of output lines of one image, for one slice of the channels.
class Pipeline {
 public:
  // Without `expand`, the depthwise convolution reads `images`.
  Pipeline(const float* images, const Product* expand, const BoundConv& depthwise, const float* filter,
           int threads)
      : images_(images),
        expand_(expand),
        conv_(depthwise),
        height_(depthwise.sweep.height()),
        width_(depthwise.sweep.width()),
        filter_(filter),
        threads_(threads),
        slice_width_(depthwise.outputs) {
    const bool by_lines =
        conv_.sweep.pixels() >= kPixelsEach * threads && conv_.sweep.batch * height_.output >= threads;
    const bool multiplies = conv_.outputs != conv_.groups;
    if (threads > 1 && !by_lines && !multiplies) slice_width_ = Panels::Layout(1, conv_.outputs).width;
    slices_ = CeilDiv(conv_.outputs, slice_width_);
    bands_ = CeilDiv(height_.output, CeilDiv(slices_ > 1 ? kSlicedBandPixels : kBandPixels, width_.output));
    if (by_lines && conv_.sweep.batch % threads != 0) {
      bands_ = std::min(CeilDiv(bands_, threads) * threads, height_.output);
    }
    band_lines_ = CeilDiv(height_.output, bands_);
    pixel_stride_ = Tiles().Padded(slice_width_);
    line_size_ = width_.padded() * pixel_stride_;
    // All the input lines that one band reads.
    ring_lines_ = std::min((band_lines_ - 1) * height_.stride + height_.span(), height_.input);
  }

  // Whether a task has all the channels of its pixels, as projecting them needs.
  bool can_project() const { return slices_ == 1; }

  // Writes to `out`, or else hands each band to `project`.
  absl::Status Run(const Context& context, float* out, const Product* project) const {
    const int64_t ring_size = MultiplyDims(ring_lines_ + 1, line_size_);  // The last line is zeros.
    const int64_t band_size = project ? band_lines_ * width_.output * conv_.outputs : 0;
    const int64_t batch = conv_.sweep.batch;
    const auto run = [&](int64_t task, Scratch scratch) {
      const int64_t band = task % bands_, image = task / bands_ % batch, slice = task / bands_ / batch;
      const int64_t begin = PartStart(height_.output, bands_, band);
      const int64_t end = PartStart(height_.output, bands_, band + 1);
      float* const ring = scratch.memory;
      if (scratch.previous_task < 0) ClearPadding(ring);
      const bool continues = band > 0 && scratch.previous_task == task - 1;
      const int64_t first_line =
          std::max<int64_t>({LineUnder(begin, 0), continues ? LineAfter(begin - 1) : 0, 0});
      Fill(ring, slice, image, first_line, std::min(LineAfter(end - 1), height_.input));

      const int64_t first_pixel = (image * height_.output + begin) * width_.output;
      float* const results = project ? ring + ring_size : out + first_pixel * conv_.outputs;
      Convolve(ring, slice, begin, end, results);
      if (project == nullptr) return;
      const int64_t columns = project->b.columns, offset = first_pixel * columns;
      Multiply(Product::Of(Matrix::RowMajor(results, (end - begin) * width_.output, conv_.outputs),
                           project->b, project->out + offset, columns, project->epilogue.At(0, offset)));
    };
    return RunTasks(context, threads_, slices_ * batch * bands_, AddDims(ring_size, band_size), run);
  }

 private:
  int64_t LineUnder(int64_t output, int64_t tap) const {
    return output * height_.stride + tap * height_.dilation - height_.before;
  }
  int64_t LineAfter(int64_t output) const { return LineUnder(output, height_.taps - 1) + 1; }
  // A line outside the image is the line of zeros after the ring.
  int64_t RingOffset(int64_t line) const {
    return (line >= 0 && line < height_.input ? line % ring_lines_ : ring_lines_) * line_size_;
  }
  int64_t ChannelsOf(int64_t slice) const {
    return std::min(slice_width_, conv_.outputs - slice * slice_width_);
  }

  void ClearPadding(float* ring) const {
    // Lanes beyond the channels are never stored, but stray subnormal numbers there would be slow.
    const bool ragged = Tiles().Padded(conv_.outputs) != conv_.outputs;
    for (int64_t index = 0; index <= ring_lines_; ++index) {
      float* line = ring + index * line_size_;
      const int64_t skipped = ragged || index == ring_lines_ ? 0 : width_.input * pixel_stride_;
      std::fill(std::fill_n(line, width_.before * pixel_stride_, 0.0F) + skipped, line + line_size_, 0.0F);
    }
  }

  // Puts input lines [begin, end) in the ring.
  void Fill(float* ring, int64_t slice, int64_t image, int64_t begin, int64_t end) const {
    float* const to = ring + width_.before * pixel_stride_;
    const int64_t first_pixel = image * height_.input * width_.input;
    if (expand_ == nullptr) {
      for (int64_t line = begin; line < end; ++line) {
        CopyLine(first_pixel + line * width_.input, slice, to + RingOffset(line));
      }
      return;
    }
    Product product = slices_ > 1 ? expand_->Slice(slice, slice + 1) : *expand_;
    product.out = to;
    int64_t from_rows[RowList::kBlock], to_rows[RowList::kBlock];
    const int64_t pixels = (end - begin) * width_.input, blocks = CeilDiv(pixels, RowList::kBlock);
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t start = begin * width_.input + PartStart(pixels, blocks, block);
      const int64_t count = begin * width_.input + PartStart(pixels, blocks, block + 1) - start;
      product.a_rows.Offsets(first_pixel + start, count, from_rows);
      for (int64_t row = 0, line = start / width_.input, x = start % width_.input; row < count;
           ++line, x = 0) {
        const int64_t offset = RingOffset(line);
        for (; x < width_.input && row < count; ++x) to_rows[row++] = offset + x * pixel_stride_;
      }
      MultiplyRows(product, {from_rows, to_rows, count});
    }
  }

  void CopyLine(int64_t first_pixel, int64_t slice, float* to) const {
    const int64_t channels = conv_.groups, multiplier = conv_.outputs / channels;
    const float* from = images_ + first_pixel * channels + slice * slice_width_;
    if (multiplier == 1 && channels == pixel_stride_) {
      std::copy_n(from, width_.input * channels, to);
      return;
    }
    for (int64_t x = 0; x < width_.input; ++x, from += channels, to += pixel_stride_) {
      if (multiplier == 1) {
        std::copy_n(from, ChannelsOf(slice), to);
      } else {
        for (int64_t c = 0; c < channels; ++c) std::fill_n(to + c * multiplier, multiplier, from[c]);
      }
    }
  }

  void Convolve(const float* ring, int64_t slice, int64_t begin, int64_t end, float* results) const {
    const int64_t channel = slice * slice_width_;
    const Epilogue epilogue = conv_.epilogue.At(channel, 0);
    absl::InlinedVector<const float*, 8> lines(height_.taps);
    DepthwiseLine line{.lines = lines.data(),
                       .height = height_.taps,
                       .width = width_.taps,
                       .stride = width_.stride,
                       .dilation = width_.dilation,
                       .pixel_stride = pixel_stride_,
                       .filter = filter_ + channel,
                       .tap_stride = Tiles().Padded(conv_.outputs),
                       .steps = epilogue.steps,
                       .bias = epilogue.bias,
                       .bounds = epilogue.nonlinearity.bounds,
                       .channels = ChannelsOf(slice),
                       .pixels = width_.output,
                       .out = results + channel,
                       .out_stride = conv_.outputs};
    for (int64_t y = begin; y < end; ++y, line.out += line.pixels * line.out_stride) {
      for (int64_t tap = 0; tap < height_.taps; ++tap) lines[tap] = ring + RingOffset(LineUnder(y, tap));
      ConvolveLine(line);
      if (const std::optional<op::Activation>& activation = epilogue.nonlinearity.activation) {
        ActivateToRows(*activation, line.out, line.pixels, line.out_stride, line.channels);
      }
    }
  }

  const float* images_;
  const Product* expand_;
  const BoundConv& conv_;
  const Axis &height_, &width_;
  const float* filter_;
  int threads_;
  int64_t slice_width_, slices_;
  int64_t band_lines_, bands_;
  int64_t pixel_stride_, line_size_, ring_lines_;
};

class Separable final : public FastPath {
 public:
  Separable(int input, std::optional<ConvLayer> expand, ConvLayer depthwise, std::optional<ConvLayer> project)
      : input_(input),
        expand_(std::move(expand)),
        depthwise_(std::move(depthwise)),
        project_(std::move(project)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    Shape shape = inputs[input_].shape();
    double flops = 0;
    const auto bind = [&](const ConvLayer& layer, std::optional<BoundConv>& conv) {
      conv = BoundConv::Bind(layer, inputs, shape);
      if (!conv) return false;
      shape = conv->OutputShape();
      flops += conv->flops();
      return true;
    };
    Bound bound;
    if ((expand_ && !bind(*expand_, bound.expand)) || !bind(depthwise_, bound.depthwise) ||
        (project_ && !bind(*project_, bound.project))) {
      return absl::OkStatus();
    }
    BoundConv& final = *(project_ ? bound.project : bound.depthwise);
    RETURN_IF_ERROR(
        last().epilogue.Prepare(context, inputs, shape, final.matrix.rows, output, final.epilogue));
    if (!output.has_value()) return absl::OkStatus();
    return Compute(context, bound, ThreadsFor(context, flops), inputs[input_], output.mutable_data<float>());
  }

 private:
  struct Bound {
    std::optional<BoundConv> expand, depthwise, project;
  };

  const ConvLayer& last() const { return project_ ? *project_ : depthwise_; }

  static absl::Status Compute(Context& context, const Bound& bound, int threads, Tensor images, float* out) {
    const BoundConv& depthwise = *bound.depthwise;
    const TileSet& tiles = Tiles();
    Tensor filter_holder, project_holder;
    const auto pack = [&](float* packed) {
      tiles.pack(depthwise.matrix, depthwise.filter->scale(), packed);
      return absl::OkStatus();
    };
    const int64_t filter_size = depthwise.matrix.rows * tiles.Padded(depthwise.outputs);
    ASSIGN_OR_RETURN(const float* filter,
                     depthwise.filter->Packed(context, 0, filter_size, filter_holder, pack));

    bool expands = bound.expand.has_value();
    if (expands && RepaysRunningAlone(context, *bound.expand)) {
      ASSIGN_OR_RETURN(Tensor wide, context.Allocate(DType::kFloat32, bound.expand->OutputShape()));
      ASSIGN_OR_RETURN(const bool is_done,
                       ConvolveBytes(context, *bound.expand, 0, images, wide.mutable_data<float>()));
      if (is_done) images = std::move(wide), expands = false;
    }
    std::optional<DirectConv> expand;
    Product expansion;
    if (expands) {
      ASSIGN_OR_RETURN(expand, DirectConv::Prepare(context, *bound.expand, images));
      expansion = expand->ProductOf(0, out);  // Each task puts its ring in place of `out`.
    }
    const Pipeline pipeline(images.data<float>(), expand ? &expansion : nullptr, depthwise, filter, threads);
    if (!bound.project) return pipeline.Run(context, out, nullptr);

    const BoundConv& project = *bound.project;
    // Each band reads all the weights again, which is cheap only while they stay in the second-level cache.
    constexpr int64_t kCachedFloats = 128 << 10;
    const bool has_codes = RepaysRunningAlone(context, project);
    Tensor wide;
    if (has_codes || !pipeline.can_project() ||
        Panels::Layout(project.matrix.rows, project.outputs).size() > kCachedFloats) {
      ASSIGN_OR_RETURN(wide, context.Allocate(DType::kFloat32, depthwise.OutputShape()));
      RETURN_IF_ERROR(pipeline.Run(context, wide.mutable_data<float>(), nullptr));
      const absl::StatusOr<bool> is_done = has_codes ? ConvolveBytes(context, project, 0, wide, out) : false;
      if (!is_done.ok() || *is_done) return is_done.status();
    }
    ASSIGN_OR_RETURN(const Panels panels, PackFilter(context, project, project_holder));
    Product projection = Product::Of(Matrix::RowMajor(nullptr, depthwise.sweep.pixels(), depthwise.outputs),
                                     panels, out, panels.columns, project.epilogue);
    if (!wide.has_value()) return pipeline.Run(context, nullptr, &projection);
    projection.a = wide.data<float>();
    return Multiply(context, projection);
  }

  int input_;
  std::optional<ConvLayer> expand_;
  ConvLayer depthwise_;
  std::optional<ConvLayer> project_;
};

}  // namespace

std::unique_ptr<FastPath> MakeSeparable(int input, std::optional<ConvLayer> expand, ConvLayer depthwise,
                                        std::optional<ConvLayer> project) {
  return std::make_unique<Separable>(input, std::move(expand), std::move(depthwise), std::move(project));
}

}  // namespace runnel::cpu::dense
