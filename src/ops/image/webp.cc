// WebP, through libwebp.
#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"
#include "ops/image/codecs.h"

namespace runnel {
namespace {

absl::StatusOr<Tensor> DecodeWebpAnimation(Context& context, const WebPData& file,
                                           const WebPBitstreamFeatures& features) {
  constexpr int64_t kChannels = 4, kCanvases = 2;  // The library keeps those.
  const int64_t frame_size = int64_t{features.height} * features.width * kChannels;
  RETURN_IF_ERROR(context.environment().allocator().CheckRoom(kCanvases * frame_size));
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&file, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info;
  if (decoder == nullptr || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      info.canvas_height != features.height || info.canvas_width != features.width)
    return Invalid("the WebP animation is damaged");
  ASSIGN_OR_RETURN(Tensor frames, context.Allocate(DType::kUInt8, {info.frame_count, features.height,
                                                                   features.width, kChannels}));
  for (int64_t frame = 0; frame < info.frame_count; ++frame) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    uint8_t* canvas = nullptr;
    int milliseconds = 0;
    if (WebPAnimDecoderGetNext(decoder.get(), &canvas, &milliseconds) == 0)
      return Invalid("frame ", frame, " of the WebP animation is damaged");
    std::copy_n(canvas, frame_size, frames.mutable_data<uint8_t>() + frame * frame_size);
  }
  return frames;
}

}  // namespace

absl::StatusOr<Tensor> DecodeWebp(Context& context, std::string_view file) {
  const WebPData data = {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
    return Invalid("the WebP image's header is damaged");
  if (features.has_animation != 0) return DecodeWebpAnimation(context, data, features);
  const int channels = features.has_alpha != 0 ? 4 : 3;
  ASSIGN_OR_RETURN(Tensor image,
                   context.Allocate(DType::kUInt8, {features.height, features.width, channels}));
  const auto decode = features.has_alpha != 0 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(data.bytes, data.size, image.mutable_data<uint8_t>(), image.size(), features.width * channels) ==
      nullptr)
    return Invalid("the WebP image is damaged");
  return image;
}

}  // namespace runnel
