// Resizing. Two core ops, each the other's gradient, carry all of TensorFlow's methods (see ResizeMethod):
//   Resize(images, size [, scale, translation])
//   ResizeGrad(dy, size of the original images [, scale, translation])
#include "ops/image/resize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/wide_vectors.h"
#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/image/resampling.h"
#include "ops/image/shape_rules.h"
#include "ops/math/math_ops.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

using Taps = std::span<const Resampling::Tap>;

// A colour pixel goes as one vector, whose fourth lane spills into the next pixel.
using Pixel [[gnu::vector_size(16)]] = float;

Pixel LoadPixel(const float* from) {
  Pixel pixel;
  std::memcpy(&pixel, from, sizeof(Pixel));
  return pixel;
}

// Reads the rows of float32 or uint8 images as floats.
class RowReader {
 public:
  // `buffer` has room for one row.
  RowReader(const Tensor& images, float* buffer)
      : images_(images), size_(images.dim(2) * images.dim(3)), buffer_(buffer) {}

  const float* Read(int64_t row) const {
    if (images_.dtype() == DType::kFloat32) return images_.data<float>() + row * size_;
    const uint8_t* from = images_.data<uint8_t>() + row * size_;
    ForEachLane<16>(size_, [from, to = buffer_](int64_t i) { to[i] = from[i]; });
    return buffer_;
  }

 private:
  const Tensor& images_;
  int64_t size_;
  float* buffer_;
};

// In this form a constant stays exactly constant. The last vector overlaps the one before.
template <int kBytes>
void Interpolate(const float* a, const float* b, float fraction, int64_t count, float* to) {
  constexpr int64_t kLanes = kBytes / sizeof(float);
  if (count < kLanes) {
    if constexpr (kBytes > kNarrowVectorBytes) return Interpolate<kBytes / 2>(a, b, fraction, count, to);
    for (int64_t i = 0; i < count; ++i) to[i] = a[i] + (b[i] - a[i]) * fraction;
    return;
  }
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t i = std::min(first, count - kLanes);
    typename WideVector<float, kBytes>::Type from, toward;
    std::memcpy(&from, a + i, kBytes);
    std::memcpy(&toward, b + i, kBytes);
    from += (toward - from) * fraction;
    std::memcpy(to + i, &from, kBytes);
  }
}

template <int kBytes>
void InterpolateColumns(const Resampling& columns, const float* from, int64_t width, int64_t channels,
                        float* to) {
  const int64_t outputs = columns.outputs();
  const Resampling::Tap* taps = columns[0].data();
  int64_t x = 0;
  if (channels == 3) {
    // The last pixel of either row has no next one.
    for (; x < outputs - 1 && taps[1].source < width - 1; ++x, taps += 2) {
      const Pixel left = LoadPixel(from + taps[0].source * channels),
                  right = LoadPixel(from + taps[1].source * channels);
      const Pixel mixed = left + (right - left) * taps[1].weight;
      std::memcpy(to + x * channels, &mixed, sizeof(Pixel));
    }
  }
  for (; x < outputs; ++x, taps += 2) {
    Interpolate<kBytes>(from + taps[0].source * channels, from + taps[1].source * channels, taps[1].weight,
                        channels, to + x * channels);
  }
}

void AddWeighted(const float* from, float weight, int64_t count, float* to) {
  ForEachLane(count, [=](int64_t i) { to[i] += from[i] * weight; });
}

// `from` has one element to spare at its end.
void MixColumns(const Resampling& columns, const float* from, int64_t channels, float* to) {
  for (int64_t x = 0; x < columns.outputs(); ++x, to += channels) {
    if (channels == 3) {
      Pixel sum = {};
      for (const auto& tap : columns[x]) sum += LoadPixel(from + tap.source * channels) * tap.weight;
      std::memcpy(to, &sum, 3 * sizeof(float));
    } else {
      std::fill_n(to, channels, 0.0F);
      for (const auto& tap : columns[x]) AddWeighted(from + tap.source * channels, tap.weight, channels, to);
    }
  }
}

// Maps images to images. Its methods compute a range of the output's rows, counted across the batch.
class Resizer {
 public:
  using Method = absl::Status (Resizer::*)(int64_t begin, int64_t end) const;

  Resizer(Context& context, const Tensor& from, Resampling rows, Resampling columns, Tensor& to)
      : context_(context), from_(from), to_(to), rows_(std::move(rows)), columns_(std::move(columns)) {}

  absl::Status Run(Method method) const {
    const double products = static_cast<double>(rows_.tap_count()) / static_cast<double>(rows_.outputs()) *
                                static_cast<double>(input_size_) +
                            static_cast<double>(columns_.tap_count() * channels_);
    return ParallelRanges(context_, to_.dim(0) * to_.dim(1), 0.3 * products,
                          [&](int64_t begin, int64_t end) { return (this->*method)(begin, end); });
  }

  absl::Status Nearest(int64_t begin, int64_t end) const {
    const auto pixel_bytes = static_cast<int64_t>(channels_ * ElementSize(from_.dtype()));
    const int64_t row_bytes = pixel_bytes * columns_.outputs();
    for (int64_t row = begin; row < end; ++row) {
      std::byte* to = to_.mutable_data<std::byte>() + row * row_bytes;
      const int64_t source = SourceRow(row, 0);
      if (row > begin && source == SourceRow(row - 1, 0)) {
        std::memcpy(to, to - row_bytes, row_bytes);
        continue;
      }
      const std::byte* from = from_.data<std::byte>() + source * from_.dim(2) * pixel_bytes;
      for (int64_t x = 0; x < columns_.outputs(); ++x) {
        std::memcpy(to + x * pixel_bytes, from + columns_[x][0].source * pixel_bytes, pixel_bytes);
      }
    }
    return absl::OkStatus();
  }

  // Columns before rows, which gives TensorFlow's bits. Each input row is widened once and then kept.
  absl::Status Bilinear(int64_t begin, int64_t end) const {
    ASSIGN_OR_RETURN(Tensor scratch, context_.Allocate(DType::kFloat32, {input_size_ + 2 * output_size_}));
    const RowReader reader(from_, scratch.mutable_data<float>());
    const int bytes = WidestVectorBytes();
    std::array<int64_t, 2> kept = {-1, -1};
    const auto widened = [&](int64_t source) {
      // An output's two rows are equal or adjacent, so they never evict each other.
      float* slot = scratch.mutable_data<float>() + input_size_ + source % 2 * output_size_;
      if (std::exchange(kept[source % 2], source) != source) {
        const float* const from = reader.Read(source);
        WithVectorsOf(bytes, [&]<int kBytes>() {
          InterpolateColumns<kBytes>(columns_, from, from_.dim(2), channels_, slot);
        });
      }
      return slot;
    };
    for (int64_t row = begin; row < end; ++row) {
      const float *const top = widened(SourceRow(row, 0)), *const bottom = widened(SourceRow(row, 1));
      WithVectorsOf(bytes, [&]<int kBytes>() {
        Interpolate<kBytes>(top, bottom, TapsOf(row)[1].weight, output_size_, OutputRow(row));
      });
    }
    return absl::OkStatus();
  }

  absl::Status Weighted(int64_t begin, int64_t end) const {
    ASSIGN_OR_RETURN(Tensor scratch, context_.Zeros(DType::kFloat32, {2 * input_size_ + 1}));
    const RowReader reader(from_, scratch.mutable_data<float>());
    float* mixed = scratch.mutable_data<float>() + input_size_;
    for (int64_t row = begin; row < end; ++row) {
      RETURN_IF_ERROR(context_.CheckInterrupt());
      std::fill_n(mixed, input_size_, 0.0F);
      const Taps taps = TapsOf(row);
      for (size_t i = 0; i < taps.size(); ++i) {
        AddWeighted(reader.Read(SourceRow(row, i)), taps[i].weight, input_size_, mixed);
      }
      MixColumns(columns_, mixed, channels_, OutputRow(row));
    }
    return absl::OkStatus();
  }

 private:
  Taps TapsOf(int64_t row) const { return rows_[row % rows_.outputs()]; }
  int64_t SourceRow(int64_t row, size_t tap) const {
    return row / rows_.outputs() * from_.dim(1) + TapsOf(row)[tap].source;
  }
  float* OutputRow(int64_t row) const { return to_.mutable_data<float>() + row * output_size_; }

  Context& context_;
  const Tensor& from_;
  Tensor& to_;
  const Resampling rows_;
  const Resampling columns_;
  const int64_t channels_ = from_.dim(3);
  const int64_t input_size_ = from_.dim(2) * channels_;  // Of one row.
  const int64_t output_size_ = to_.dim(2) * channels_;
};

// Applies one axis's map as core ops. An output with fewer taps than the others is padded, and masked.
Value Resampled(Value images, int axis, const Resampling& map, bool copies, bool interpolates) {
  constexpr int64_t kMostTaps = 1 << 24;
  const int64_t outputs = map.outputs();
  int64_t width = 1;
  for (int64_t i = 0; i < outputs; ++i) width = std::max(width, std::ssize(map[i]));
  Require(outputs * width <= kMostTaps, "the resize reads too many pixels");
  std::vector<int32_t> sources(width * outputs), used(sources.size());
  std::vector<float> weights(sources.size());
  for (int64_t i = 0; i < outputs; ++i) {
    for (int64_t tap = 0, at = i; tap < std::ssize(map[i]); ++tap, at += outputs)
      sources[at] = map[i][tap].source, weights[at] = map[i][tap].weight, used[at] = 1;
  }
  Builder& builder = images.builder();
  const auto taken = [&](const Shape& shape, int64_t tap) {
    return Gather(images, builder.Const(Tensor::Vector(sources).View(shape, tap * outputs)), axis);
  };
  const auto along_axis = [&](const Tensor& all, Shape shape, int64_t tap) {
    for (int later = axis + 1; later < images.rank(); ++later) shape.push_back(1);
    return builder.Const(all.View(shape, tap * outputs));
  };
  if (copies) return taken({outputs}, 0);
  if (interpolates) {
    const Value first = taken({outputs}, 0);
    return first + (taken({outputs}, 1) - first) * along_axis(Tensor::Vector(weights), {outputs}, 1);
  }
  const Value terms = taken({width, outputs}, 0) * along_axis(Tensor::Vector(weights), {width, outputs}, 0);
  const Value is_used = Cast(along_axis(Tensor::Vector(used), {width, outputs}, 0), DType::kBool);
  return Reduce(ReduceKind::kSum, Select(is_used, terms, ScalarLike(terms, 0)), {axis});
}

struct Resize {
  ResizeMethod method;
  bool is_grad;
  Attrs attrs;

  static Resize Parse(NodeSpec& node) {
    Resize resize{ResizeMethod(node), node.op() == "ResizeGrad", node.attrs()};
    Require(node.input_count() == (resize.method.is_placed() ? 4 : 2), "this op has no kernel_type \"",
            node.String("kernel_type"), "\"");
    const DType dtype = node.Expect(0, resize.copies() ? kPlain : DType::kFloat32 | DType::kUInt8);
    node.Expect(1, kIndices);
    for (int input = 2; input < node.input_count(); ++input) node.Expect(input, DType::kFloat32);
    node.Output(resize.copies() ? dtype : DType::kFloat32);
    return resize;
  }

  bool copies() const { return method.is_nearest() && !is_grad; }

  static absl::StatusOr<Shape> Infer(const Shape& any_images, const Operand& size, Operands placement) {
    ASSIGN_OR_RETURN(const Shape images, AsImages(any_images, "the images"));
    if (images[3] == 0) return Invalid("the images have no channels; their shape is ", images);
    for (const Operand& pair : placement) {
      RETURN_IF_ERROR(WithShape(pair.shape, {2}, "the scale and the translation").status());
    }
    return ImagesOfSize(images[0], size, images[3]);
  }

  absl::StatusOr<Resampling> MapAxis(Context& context, int axis, const Shape& from, Inputs placement,
                                     const Shape& to) const {
    ResizeMethod::Axis forward{from[axis + 1], to[axis + 1]};
    if (is_grad) std::swap(forward.inputs, forward.outputs);
    if (method.is_placed()) {
      forward.scale = placement[0].data<float>()[axis];
      forward.translation = placement[1].data<float>()[axis];
    }
    ASSIGN_OR_RETURN(Resampling map, method.Sample(context, forward));
    return is_grad ? map.Transposed(forward.inputs) : std::move(map);
  }

  absl::Status Run(Context& context, const Tensor& from, const Tensor& /*size*/, Inputs placement,
                   Tensor& to) const {
    if (to.size() == 0) return absl::OkStatus();
    if (method.is_bilinear() && from.dtype() == to.dtype() && from.shape() == to.shape()) {
      CopyElements(from, 0, to, 0, to.size());  // Interpolating would turn infinities into NaN.
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(Resampling rows, MapAxis(context, 0, from.shape(), placement, to.shape()));
    ASSIGN_OR_RETURN(Resampling columns, MapAxis(context, 1, from.shape(), placement, to.shape()));
    const Resizer resizer(context, from, std::move(rows), std::move(columns), to);
    if (copies()) return resizer.Run(&Resizer::Nearest);
    return resizer.Run(method.is_bilinear() && !is_grad ? &Resizer::Bilinear : &Resizer::Weighted);
  }

  std::optional<Values> Decompose(const Values& inputs) const {
    std::vector<Tensor> given;  // The size, and any placement.
    for (const Value input : std::span(inputs).subspan(1)) {
      if (input.constant() == nullptr) return std::nullopt;
      given.push_back(*input.constant());
    }
    const Shape from = inputs[0].shape();
    const Shape to = OrThrow(Infer(from, given[0], std::vector<Operand>(given.begin() + 1, given.end())));
    Value images = copies() ? inputs[0] : Cast(inputs[0], DType::kFloat32);
    if (method.is_bilinear() && from == to) return Values{images};
    for (const int axis : {1, 0}) {
      const Resampling map =
          OrThrow(MapAxis(images.builder().context(), axis, from, Inputs(given).subspan(1), to));
      images = Resampled(images, axis + 1, map, copies(), method.is_bilinear() && !is_grad);
    }
    return Values{images};
  }

  // Reads bytes where they lie, rather than a float copy of them.
  Values Simplify(Values inputs) const {
    if (is_grad || copies() || inputs[0].op() != OpId::kCast ||
        inputs[0].inputs()[0].dtype() != DType::kUInt8)
      return {};
    inputs[0] = inputs[0].inputs()[0];
    return {ApplyHost("Resize", inputs, attrs)};
  }

  void Grad(Backward& backward) const {
    const Value images = backward.input(0);
    if (!backward.wants(0)) return;
    Values inputs = backward.inputs();
    inputs[0] = Cast(backward.cotangent(), DType::kFloat32);
    inputs[1] = ImageSize(images);
    backward.Add(0, Cast(ApplyHost(is_grad ? "Resize" : "ResizeGrad", inputs, attrs), images.dtype()));
  }
};

}  // namespace

Value ImageSize(Value images) {
  Builder& builder = images.builder();
  return Slice(ShapeOf(EnsureRank(images, 4)), IntsConst(builder, {1}), IntsConst(builder, {2}));
}

void RegisterResizeOps(OpRegistry& ops) {
  ops.Private<Resize>("Resize");
  ops.Private<Resize>("ResizeGrad");
}

}  // namespace runnel
