// Image files to tensors and back. Each decoder checks the memory budget before it decodes anything.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/extend/context.h"

namespace runnel {

// Images are [height, width, channels]. Asking for 0 channels gives those of the file.

struct JpegReadOptions {
  int channels = 0;
  int ratio = 1;  // Shrinks the image by 1, 2, 4 or 8.
  bool fancy_upscaling = true;
  bool accurate = false;           // Otherwise libjpeg's fast integer transform.
  bool recover_truncated = false;  // Reads on as if the file ended properly.
  float acceptable_fraction = 1;   // Of the rows, which a truncated file must have. The others are black.
  std::optional<std::array<int64_t, 4>> crop;  // Top, left, height and width.
};
absl::StatusOr<Tensor> DecodeJpeg(Context& context, std::string_view file, const JpegReadOptions& options);
absl::StatusOr<Shape> ReadJpegShape(Context& context, std::string_view file);

struct JpegWriteOptions {
  int quality = 95;
  bool progressive = false;
  bool optimize_size = false;
  bool chroma_downsampling = true;
  bool density_in_centimeters = false;
  int x_density = 300;
  int y_density = 300;
  std::string xmp_metadata;
};
absl::StatusOr<std::string> EncodeJpeg(Context& context, const Tensor& image,
                                       const JpegWriteOptions& options);

// The dtypes are uint8 and uint16.
absl::StatusOr<Tensor> DecodePng(Context& context, std::string_view file, int channels, DType dtype);
absl::StatusOr<std::string> EncodePng(Context& context, const Tensor& image, int compression);

// [frames, height, width, 3], with each frame drawn over the one before.
absl::StatusOr<Tensor> DecodeGif(Context& context, std::string_view file, bool first_frame_only);

// With the file's own channels. An animation has an axis of frames first.
absl::StatusOr<Tensor> DecodeWebp(Context& context, std::string_view file);

absl::StatusOr<Tensor> DecodeBmp(Context& context, std::string_view file, int channels);

}  // namespace runnel
