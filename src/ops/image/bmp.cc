// Uncompressed bitmaps of 8, 24 or 32 bits a pixel. As in TensorFlow, 8 bits are read as grey.
#include <cstdlib>

#include "core/status.h"
#include "ops/image/codecs.h"

namespace runnel {
namespace {

template <class T>
int64_t LittleEndianAt(std::string_view file, size_t offset) {
  uint32_t bits = 0;
  for (size_t i = 0; i < sizeof(T); ++i) bits |= uint32_t{static_cast<uint8_t>(file[offset + i])} << (8 * i);
  return static_cast<T>(bits);
}

}  // namespace

absl::StatusOr<Tensor> DecodeBmp(Context& context, std::string_view file, int channels) {
  constexpr size_t kLeastHeader = 32;
  if (channels == 1) return Invalid("a BMP decodes to 3 or 4 channels, or to its own, but not to 1");
  if (file.size() < kLeastHeader)
    return Invalid("invalid BMP: ", file.size(), " bytes cannot hold its header");
  const int64_t start = LittleEndianAt<uint32_t>(file, 10), width = LittleEndianAt<int32_t>(file, 18);
  // Rows go from the bottom up unless the height is negative.
  const int64_t signed_height = LittleEndianAt<int32_t>(file, 22), height = std::abs(signed_height);
  const int64_t bits = LittleEndianAt<uint16_t>(file, 28), stored = bits / 8;
  if (bits != 8 && bits != 24 && bits != 32)
    return Invalid("a BMP must have 8, 24 or 32 bits a pixel, not ", bits);
  if (width <= 0 || height == 0) return Invalid("invalid BMP: its size is ", height, " by ", width);
  const int64_t pitch = (width * stored + 3) / 4 * 4, available = static_cast<int64_t>(file.size()) - start;
  if (available / pitch < height) {
    return Invalid("invalid BMP: ", file.size(), " bytes cannot hold ", height, " by ", width, " pixels");
  }

  ASSIGN_OR_RETURN(Tensor image,
                   context.Allocate(DType::kUInt8, {height, width, channels == 0 ? stored : channels}));
  uint8_t* to = image.mutable_data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    const char* from = file.data() + start + (signed_height < 0 ? y : height - 1 - y) * pitch;
    for (int64_t x = 0; x < width; ++x, from += stored) {
      for (int64_t c = 0; c < std::min<int64_t>(image.dim(2), 3); ++c) *to++ = from[stored == 1 ? 0 : 2 - c];
      if (image.dim(2) == 4) *to++ = stored == 4 ? from[3] : UINT8_MAX;
    }
  }
  return image;
}

}  // namespace runnel
