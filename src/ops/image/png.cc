#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <cstring>

#include "core/status.h"
#include "ops/image/codecs.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 29;  // TensorFlow's own.

// Owns libpng's state, and turns its errors, which it reports by a call that must not return, into statuses.
class PngSession {
 public:
  explicit PngSession(bool writes)
      : writes_(writes),
        png_((writes ? png_create_write_struct : png_create_read_struct)(PNG_LIBPNG_VER_STRING, this, Fail,
                                                                         Ignore)),
        info_(png_create_info_struct(png_)) {}
  PngSession(const PngSession&) = delete;
  PngSession& operator=(const PngSession&) = delete;
  ~PngSession() {
    writes_ ? png_destroy_write_struct(&png_, &info_) : png_destroy_read_struct(&png_, &info_, nullptr);
  }

  // `calls` may be left by a jump, so it must own nothing that has a destructor.
  absl::Status Try(FunctionRef<void(png_structp, png_infop)> calls) {
    if (info_ == nullptr) return Exhausted("libpng is out of memory");
    if (setjmp(png_jmpbuf(png_)) != 0) return status_;  // NOLINT(cert-err52-cpp): libpng's way of failing.
    calls(png_, info_);
    return absl::OkStatus();
  }

 private:
  static void Ignore(png_structp /*png*/, png_const_charp /*warning*/) {}
  static void Fail(png_structp png, png_const_charp message) {
    static_cast<PngSession*>(png_get_error_ptr(png))->status_ = Invalid("invalid PNG: ", message);
    png_longjmp(png, 1);
  }

  absl::Status status_;
  const bool writes_;
  png_structp png_;
  png_infop info_;
};

void ReadBytes(png_structp png, png_bytep to, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) png_error(png, "the file is cut short");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

void WriteBytes(png_structp png, png_bytep from, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(from), count);
}

void UseNativeByteOrder(png_structp png) {
  if (std::endian::native == std::endian::little) png_set_swap(png);
}

// Has libpng deliver that many channels, of 8 bits unless both the file and the caller have 16.
void ChooseTransforms(png_structp png, png_infop info, int channels, bool wants_16_bits) {
  const int color_type = png_get_color_type(png, info), depth = png_get_bit_depth(png, info);
  const bool has_palette = color_type == PNG_COLOR_TYPE_PALETTE;
  const bool has_color = (color_type & PNG_COLOR_MASK_COLOR) != 0;
  const bool has_alpha = (color_type & PNG_COLOR_MASK_ALPHA) != 0;
  const bool has_transparency = png_get_valid(png, info, PNG_INFO_tRNS) != 0;
  if (channels == 0) channels = !has_palette ? png_get_channels(png, info) : has_transparency ? 4 : 3;

  if (channels % 2 == 1) {
    if (has_alpha || has_transparency) png_set_strip_alpha(png);
  } else if (!has_alpha) {
    has_transparency ? png_set_tRNS_to_alpha(png)
                     : png_set_add_alpha(png, (1U << depth) - 1, PNG_FILLER_AFTER);
  }
  if (depth > 8) wants_16_bits ? UseNativeByteOrder(png) : png_set_strip_16(png);
  png_set_packing(png);
  if (has_palette) png_set_palette_to_rgb(png);
  if (!has_color && depth < 8) png_set_expand_gray_1_2_4_to_8(png);
  if (!has_color && channels >= 3) png_set_gray_to_rgb(png);
  if (has_color && channels < 3) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
}

absl::StatusOr<Tensor> WidenSamples(Context& context, const Tensor& narrow) {
  ASSIGN_OR_RETURN(Tensor wide, context.Allocate(DType::kUInt16, narrow.shape()));
  std::transform(narrow.data<uint8_t>(), narrow.data<uint8_t>() + narrow.size(),
                 wide.mutable_data<uint16_t>(),
                 [](uint8_t sample) { return static_cast<uint16_t>(sample * 0x101); });
  return wide;
}

}  // namespace

absl::StatusOr<Tensor> DecodePng(Context& context, std::string_view file, int channels, DType dtype) {
  PngSession session(false);
  int passes = 0;
  Shape shape = Shape::OfRank(3);
  DType decoded = DType::kUInt8;
  size_t row_bytes = 0;
  RETURN_IF_ERROR(session.Try([&](png_structp png, png_infop info) {
    png_set_read_fn(png, &file, ReadBytes);
    // Text is compressed and never used, so a small file could otherwise fill the memory with it.
    constexpr png_byte kTextChunks[] = "zTXt\0iTXt\0tEXt";
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, kTextChunks, 3);
    png_read_info(png, info);
    ChooseTransforms(png, info, channels, dtype == DType::kUInt16);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    shape[0] = png_get_image_height(png, info);
    shape[1] = png_get_image_width(png, info);
    shape[2] = png_get_channels(png, info);
    if (png_get_bit_depth(png, info) == 16) decoded = DType::kUInt16;
    row_bytes = png_get_rowbytes(png, info);
  }));
  if (shape[0] * shape[1] >= kMaxPixels)
    return Invalid("a PNG of ", shape[0], " by ", shape[1], " is too large");
  if ((channels != 0 && shape[2] != channels) || row_bytes != shape[1] * shape[2] * ElementSize(decoded)) {
    return Invalid("this PNG cannot be decoded to ", channels, " channels");
  }
  ASSIGN_OR_RETURN(Tensor image, context.Allocate(decoded, shape));
  for (int64_t row = 0; row < passes * shape[0]; ++row) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    png_bytep to = reinterpret_cast<png_bytep>(image.mutable_data<std::byte>()) + row % shape[0] * row_bytes;
    RETURN_IF_ERROR(
        session.Try([to](png_structp png, png_infop /*info*/) { png_read_row(png, to, nullptr); }));
  }
  RETURN_IF_ERROR(session.Try([](png_structp png, png_infop info) { png_read_end(png, info); }));
  return decoded == dtype ? image : WidenSamples(context, image);
}

absl::StatusOr<std::string> EncodePng(Context& context, const Tensor& image, int compression) {
  constexpr int kColorTypes[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                 PNG_COLOR_TYPE_RGB_ALPHA};
  if (image.size() == 0 || image.dim(2) > 4 || std::max(image.dim(0), image.dim(1)) > PNG_UINT_31_MAX) {
    return Invalid("an image of shape ", image.shape(),
                   " cannot be a PNG, which has pixels of 1 to 4 channels");
  }
  RETURN_IF_ERROR(CheckScratch(context, static_cast<double>(image.bytes().size())));
  std::string file;
  PngSession session(true);
  RETURN_IF_ERROR(session.Try([&](png_structp png, png_infop info) {
    png_set_write_fn(png, &file, WriteBytes, [](png_structp /*png*/) {});
    png_set_compression_level(png, compression);
    png_set_compression_mem_level(png, 9);
    png_set_IHDR(png, info, image.dim(1), image.dim(0), image.dtype() == DType::kUInt8 ? 8 : 16,
                 kColorTypes[image.dim(2) - 1], PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    UseNativeByteOrder(png);
  }));
  const size_t row_bytes = image.bytes().size() / image.dim(0);
  for (int64_t row = 0; row < image.dim(0); ++row) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    const auto* from = reinterpret_cast<png_const_bytep>(image.data<std::byte>() + row * row_bytes);
    RETURN_IF_ERROR(session.Try([from](png_structp png, png_infop /*info*/) { png_write_row(png, from); }));
  }
  RETURN_IF_ERROR(session.Try([](png_structp png, png_infop /*info*/) { png_write_end(png, nullptr); }));
  return file;
}

}  // namespace runnel
