#include "rows/media.h"

#include "core/dtypes.h"
#include "core/elements.h"
#include "graph/core_ops.h"
#include "runnel/extend/kernel.h"

namespace runnel::rows {
namespace {

struct ChannelLayout {
  int64_t count = 3;
  bool come_first = false;
};

ChannelLayout ChannelsOf(const Shape& input) {
  const int64_t last = DimOrUnknown(input, -1), third_last = DimOrUnknown(input, -3);
  if (input.rank() >= 3 && (last == 1 || last == 3 || last == 4)) return {last};
  if (third_last == 3 || (third_last == 1 && input.rank() == 4)) return {third_last, true};
  return {input.rank() == 2 || input.rank() == 3 ? 1 : 3};
}

Value Resized(Value picture, const MediaOptions& options) {
  constexpr std::pair<std::string_view, std::string_view> kOps[] = {{"bilinear", "ResizeBilinear"},
                                                                    {"nearest", "ResizeNearestNeighbor"},
                                                                    {"bicubic", "ResizeBicubic"},
                                                                    {"area", "ResizeArea"}};
  Require(options.height > 0 && options.width > 0 && std::max(options.height, options.width) <= INT32_MAX,
          "a picture cannot be resized to ", options.height, "x", options.width);
  for (const auto& [method, op] : kOps) {
    if (method != options.resize_method) continue;
    Builder& builder = picture.builder();
    const Value size = IntsConst(builder, {options.height, options.width}, DType::kInt32);
    return Squeeze(builder.Lower(op, {ExpandDims(picture, 0), size},
                                 method == "area" ? Attrs() : Attrs{{"half_pixel_centers", true}})[0],
                   {0});
  }
  Throw(Invalid("the method of resizing must be bilinear, nearest, bicubic or area, but is ",
                options.resize_method));
}

// An integer input gets the nearest whole number, and refuses one that it cannot hold.
Value Scaled(Value x, DType dtype, const MediaOptions& options) {
  Builder& builder = x.builder();
  if (x.dtype() == DType::kUInt8 && dtype == DType::kUInt8 && options.scale.empty() && options.offset.empty())
    return x;
  x = Cast(x, DType::kFloat32);
  if (!options.scale.empty()) x = x * builder.Const(Tensor::Vector(options.scale));
  if (!options.offset.empty()) x = x + builder.Const(Tensor::Vector(options.offset));
  return kIntegers.contains(dtype) ? builder.Lower("Round", {x})[0] : x;
}

absl::StatusOr<std::shared_ptr<const Kernel>> CompileDecoder(Context& context, const Recipe& recipe) {
  const TensorType file{DType::kString, Shape()};
  ASSIGN_OR_RETURN(const auto graph, BuildGraph(context, {&file, 1}, recipe, {}));
  return context.Compile(*graph);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MediaDecoder>> MediaDecoder::Create(Context& context, const TensorInfo& input,
                                                                   const MediaOptions& options) {
  const ChannelLayout channels = ChannelsOf(input.shape);
  for (const size_t count : {options.scale.size(), options.offset.size()}) {
    if (count > 1 && count != channels.count)
      return Invalid("a scale or an offset has ", count, " numbers, but the pictures of ", input.ToString(),
                     " have ", channels.count, " channels");
  }
  auto decoder = std::make_unique<MediaDecoder>();
  decoder->declared_ = input.shape;
  decoder->sample_rate_ = options.sample_rate;
  ASSIGN_OR_RETURN(decoder->picture_, CompileDecoder(context, [&](Builder& builder, const Values& file) {
                     Value picture =
                         builder.Lower("DecodeImage", file,
                                       {{"channels", channels.count}, {"expand_animations", false}})[0];
                     picture = EnsureShape(picture, {Shape::kUnknown, Shape::kUnknown, channels.count});
                     if (options.height != 0 || options.width != 0) picture = Resized(picture, options);
                     picture = Scaled(picture, input.dtype, options);
                     return Values{channels.come_first ? Transpose(picture, {2, 0, 1}) : picture};
                   }));
  ASSIGN_OR_RETURN(decoder->sound_, CompileDecoder(context, [&](Builder& builder, const Values& file) {
                     Values sound = builder.Lower("DecodeWav", file);
                     if (!options.scale.empty() || !options.offset.empty())
                       sound[0] = Scaled(sound[0], input.dtype, options);
                     return sound;
                   }));
  return decoder;
}

absl::StatusOr<Tensor> MediaDecoder::Decode(Context& context, std::string_view file) const {
  Tensor bytes = Tensor::Scalar(std::string(file)), picture;
  if (file.starts_with("RIFF") && file.find("WAVE") == 8) return DecodeSound(context, std::move(bytes));
  RETURN_IF_ERROR(picture_->Run(context, {&bytes, 1}, {&picture, 1}));
  return picture;
}

absl::StatusOr<Tensor> MediaDecoder::DecodeSound(Context& context, Tensor file) const {
  Tensor sound[2];
  RETURN_IF_ERROR(sound_->Run(context, {&file, 1}, sound));
  const int64_t rate = IntAt(sound[1], 0), channels = sound[0].dim(1);
  if (int64_t expected = 0; !sample_rate_.compare_exchange_strong(expected, rate) && expected != rate)
    return Invalid("the sound has ", rate, " samples a second, but should have ", expected);
  // Its channels would pass for the samples of a batch.
  if (channels > 1 && declared_.rank() < 3 && DimOrUnknown(declared_, -1) != channels)
    return Invalid("the sound has ", channels, " channels, but the model takes ", declared_);
  return sound[0];
}

}  // namespace runnel::rows
