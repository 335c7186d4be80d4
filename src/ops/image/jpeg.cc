#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <vector>

// libjpeg's headers need <cstdio> before them.
#include <jerror.h>
#include <jpeglib.h>

#include "core/status.h"
#include "ops/image/codecs.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

constexpr int kMaxScans = 1000;  // Real files have about ten, and each one costs a pass over the image.
constexpr int64_t kMaxSamples = int64_t{1} << 29;  // TensorFlow's own.

// Turns libjpeg's errors, which it reports by a call that must not return, into statuses.
class JpegErrors {
 public:
  template <class Codec>
  JpegErrors(Context& context, Codec& codec) : context_(context) {
    codec.err = jpeg_std_error(&manager_);
    codec.client_data = this;
    manager_.error_exit = Fail;
    manager_.emit_message = [](j_common_ptr common, int /*level*/) {
      if (common->err->msg_code != JWRN_JPEG_EOF || Of(common).tolerates_truncation_) return;
      Of(common).truncated_ = true;
      Fail(common);
    };
    progress_.progress_monitor = Monitor;
  }

  // `calls` may be left by a jump, so it must own nothing that has a destructor.
  absl::Status Try(FunctionRef<void()> calls) {
    if (setjmp(resume_) != 0) return status_;  // NOLINT(cert-err52-cpp): libjpeg's way of failing.
    calls();
    return absl::OkStatus();
  }

  void TolerateTruncation() { tolerates_truncation_ = true; }
  bool truncated() const { return truncated_; }
  jpeg_progress_mgr* progress() { return &progress_; }

 private:
  static JpegErrors& Of(j_common_ptr common) { return *static_cast<JpegErrors*>(common->client_data); }
  [[noreturn]] void Resume() { std::longjmp(resume_, 1); }  // NOLINT(cert-err52-cpp)

  [[noreturn]] static void Fail(j_common_ptr common) {
    std::array<char, JMSG_LENGTH_MAX> message;
    common->err->format_message(common, message.data());
    const char* text = message.data();
    Of(common).status_ =
        common->err->msg_code == JERR_OUT_OF_MEMORY ? Exhausted(text) : Invalid("invalid JPEG: ", text);
    Of(common).Resume();
  }

  static void Monitor(j_common_ptr common) {
    JpegErrors& errors = Of(common);
    errors.status_ = errors.context_.CheckInterrupt();
    if (common->is_decompressor != 0 &&
        reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > kMaxScans) {
      errors.status_ = Invalid("invalid JPEG: it has more than ", kMaxScans, " scans");
    }
    if (!errors.status_.ok()) errors.Resume();
  }

  Context& context_;
  jpeg_error_mgr manager_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf resume_{};
  absl::Status status_;
  bool tolerates_truncation_ = false;
  bool truncated_ = false;
};

void InksToRgb(const uint8_t* inks, int64_t pixels, bool inverted, uint8_t* rgb) {
  const auto light = [inverted](int ink) { return inverted ? ink : 255 - ink; };
  for (int64_t i = 0; i < pixels; ++i, inks += 4) {
    for (int c = 0; c < 3; ++c) *rgb++ = static_cast<uint8_t>(light(inks[c]) * light(inks[3]) / 255);
  }
}

class JpegReader {
 public:
  explicit JpegReader(Context& context) : context_(context), errors_(context, jpeg_) {}
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  absl::StatusOr<Shape> ReadHeader(std::string_view file) {
    RETURN_IF_ERROR(errors_.Try([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = errors_.progress();
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
      jpeg_read_header(&jpeg_, TRUE);
    }));
    return Shape{jpeg_.image_height, jpeg_.image_width, jpeg_.num_components};
  }

  absl::StatusOr<Tensor> ReadImage(const JpegReadOptions& options) {
    const int channels = options.channels == 0 ? std::min(jpeg_.num_components, 3) : options.channels;
    RETURN_IF_ERROR(Configure(options, channels));
    const int64_t full_height = jpeg_.output_height, full_width = jpeg_.output_width;
    const std::array<int64_t, 4> window =
        options.crop.value_or(std::array<int64_t, 4>{0, 0, full_height, full_width});
    const int64_t top = window[0], left = window[1], height = window[2], width = window[3];
    if (top < 0 || left < 0 || height <= 0 || width <= 0 || top + height > full_height ||
        left + width > full_width) {
      return Invalid("the crop window ", window, " does not lie in an image of ", full_height, " by ",
                     full_width);
    }
    ASSIGN_OR_RETURN(Tensor image, context_.Allocate(DType::kUInt8, {height, width, channels}));
    RETURN_IF_ERROR(CheckScratch(context_, scratch_bytes_));

    auto start = static_cast<JDIMENSION>(left), length = static_cast<JDIMENSION>(width);
    RETURN_IF_ERROR(errors_.Try([&] {
      jpeg_start_decompress(&jpeg_);
      if (!options.crop) return;
      jpeg_crop_scanline(&jpeg_, &start, &length);  // Moves the start back to a block's edge.
      jpeg_skip_scanlines(&jpeg_, static_cast<JDIMENSION>(top));
    }));
    const bool in_place = length == width && jpeg_.output_components == channels;
    line_.resize(in_place ? 0 : size_t{length} * jpeg_.output_components);
    const absl::Status status =
        errors_.Try([&] { in_place ? ReadRowsInPlace(image) : ReadRowsThroughLine(left - start, image); });
    if (!status.ok()) {
      const float fraction = static_cast<float>(rows_read_) / static_cast<float>(height);
      if (!errors_.truncated() || !(fraction >= options.acceptable_fraction)) return status;
      std::fill(NextRow(image), image.mutable_data<uint8_t>() + image.size(), 0);
    }
    return image;
  }

 private:
  absl::Status Configure(const JpegReadOptions& options, int channels) {
    if (channels != 1 && channels != 3) return Invalid("a JPEG decodes to 1 or 3 channels, not ", channels);
    const bool has_inks = jpeg_.jpeg_color_space == JCS_CMYK || jpeg_.jpeg_color_space == JCS_YCCK;
    jpeg_.out_color_space = channels == 1 ? JCS_GRAYSCALE : has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_.do_fancy_upsampling = options.fancy_upscaling ? TRUE : FALSE;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = options.ratio;
    jpeg_.dct_method = options.accurate ? JDCT_ISLOW : JDCT_IFAST;
    if (options.recover_truncated) errors_.TolerateTruncation();
    RETURN_IF_ERROR(errors_.Try([&] {
      jpeg_calc_output_dimensions(&jpeg_);
      // Several scans make libjpeg keep every coefficient.
      if (jpeg_has_multiple_scans(&jpeg_) == FALSE) return;
      scratch_bytes_ =
          static_cast<double>(sizeof(JCOEF) * jpeg_.image_height * jpeg_.image_width * jpeg_.num_components);
    }));
    if (int64_t{jpeg_.output_height} * jpeg_.output_width * jpeg_.num_components >= kMaxSamples) {
      return Invalid("a JPEG of ", jpeg_.output_height, " by ", jpeg_.output_width, " is too large");
    }
    return absl::OkStatus();
  }

  uint8_t* NextRow(Tensor& image) const {
    return image.mutable_data<uint8_t>() + rows_read_ * image.dim(1) * image.dim(2);
  }

  void ReadRowsInPlace(Tensor& image) {
    std::array<JSAMPROW, 4> rows;  // libjpeg makes up to this many at once, and copies those that must wait.
    while (rows_read_ < image.dim(0)) {
      const int64_t count = std::min<int64_t>(rows.size(), image.dim(0) - rows_read_);
      for (int64_t i = 0; i < count; ++i) rows[i] = NextRow(image) + i * image.dim(1) * image.dim(2);
      rows_read_ += ReadLines(rows.data(), count);
    }
  }

  void ReadRowsThroughLine(int64_t skipped_pixels, Tensor& image) {
    JSAMPROW line = line_.data();
    const uint8_t* wanted = line + skipped_pixels * jpeg_.output_components;
    for (; rows_read_ < image.dim(0); ++rows_read_) {
      ReadLines(&line, 1);
      if (jpeg_.out_color_space == JCS_CMYK) {
        InksToRgb(wanted, image.dim(1), jpeg_.saw_Adobe_marker != FALSE, NextRow(image));
      } else {
        std::memcpy(NextRow(image), wanted, image.dim(1) * image.dim(2));
      }
    }
  }

  int64_t ReadLines(JSAMPARRAY rows, int64_t count) {
    const JDIMENSION read = jpeg_read_scanlines(&jpeg_, rows, static_cast<JDIMENSION>(count));
    if (read == 0) ERREXIT(&jpeg_, JERR_INPUT_EOF);
    return read;
  }

  Context& context_;
  jpeg_decompress_struct jpeg_{};
  JpegErrors errors_;
  std::vector<uint8_t> line_;
  double scratch_bytes_ = 0;
  int64_t rows_read_ = 0;
};

class JpegWriter : jpeg_destination_mgr {
 public:
  explicit JpegWriter(Context& context) : jpeg_destination_mgr(), errors_(context, jpeg_) {
    init_destination = [](j_compress_ptr jpeg) { Of(jpeg).Flush(0); };
    empty_output_buffer = [](j_compress_ptr jpeg) -> boolean {
      Of(jpeg).Flush(kChunk);
      return TRUE;
    };
    term_destination = [](j_compress_ptr jpeg) { Of(jpeg).Flush(kChunk - jpeg->dest->free_in_buffer); };
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() { jpeg_destroy_compress(&jpeg_); }

  absl::StatusOr<std::string> Write(const Tensor& image, const JpegWriteOptions& options) {
    const std::string xmp = Cat("http://ns.adobe.com/xap/1.0/", '\0', options.xmp_metadata);
    RETURN_IF_ERROR(errors_.Try([&] {
      Configure(image, options);
      jpeg_start_compress(&jpeg_, TRUE);
      if (!options.xmp_metadata.empty()) {
        jpeg_write_marker(&jpeg_, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(xmp.data()), xmp.size());
      }
      for (int64_t y = 0; y < image.dim(0); ++y) {
        auto* row = const_cast<uint8_t*>(image.data<uint8_t>()) + y * image.dim(1) * image.dim(2);
        jpeg_write_scanlines(&jpeg_, &row, 1);
      }
      jpeg_finish_compress(&jpeg_);
    }));
    return std::move(file_);
  }

 private:
  static constexpr size_t kChunk = 4096;
  static JpegWriter& Of(j_compress_ptr jpeg) { return *static_cast<JpegWriter*>(jpeg->dest); }

  void Flush(size_t size) {
    file_.append(reinterpret_cast<const char*>(chunk_.data()), size);
    next_output_byte = chunk_.data();
    free_in_buffer = kChunk;
  }

  void Configure(const Tensor& image, const JpegWriteOptions& options) {
    jpeg_create_compress(&jpeg_);
    jpeg_.dest = this;
    jpeg_.progress = errors_.progress();
    jpeg_.image_height = image.dim(0);
    jpeg_.image_width = image.dim(1);
    jpeg_.input_components = static_cast<int>(image.dim(2));
    jpeg_.in_color_space = image.dim(2) == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg_);
    jpeg_.optimize_coding = options.optimize_size ? TRUE : FALSE;
    jpeg_.density_unit = options.density_in_centimeters ? 2 : 1;
    jpeg_.X_density = options.x_density;
    jpeg_.Y_density = options.y_density;
    jpeg_set_quality(&jpeg_, options.quality, TRUE);
    if (options.progressive) jpeg_simple_progression(&jpeg_);
    if (!options.chroma_downsampling) jpeg_.comp_info[0].h_samp_factor = jpeg_.comp_info[0].v_samp_factor = 1;
  }

  jpeg_compress_struct jpeg_{};
  JpegErrors errors_;
  std::array<JOCTET, kChunk> chunk_{};
  std::string file_;
};

}  // namespace

absl::StatusOr<Shape> ReadJpegShape(Context& context, std::string_view file) {
  return JpegReader(context).ReadHeader(file);
}

absl::StatusOr<Tensor> DecodeJpeg(Context& context, std::string_view file, const JpegReadOptions& options) {
  JpegReader reader(context);
  RETURN_IF_ERROR(reader.ReadHeader(file).status());
  return reader.ReadImage(options);
}

absl::StatusOr<std::string> EncodeJpeg(Context& context, const Tensor& image,
                                       const JpegWriteOptions& options) {
  if (image.dim(2) != 1 && image.dim(2) != 3) {
    return Invalid("a JPEG has 1 or 3 channels, but the image's shape is ", image.shape());
  }
  if (image.size() == 0 || std::max(image.dim(0), image.dim(1)) > JPEG_MAX_DIMENSION) {
    return Invalid("a JPEG's sides are 1 to ", JPEG_MAX_DIMENSION, " long, but the image's shape is ",
                   image.shape());
  }
  if (options.quality < 0 || options.quality > 100) {
    return Invalid("the quality must lie between 0 and 100, but is ", options.quality);
  }
  RETURN_IF_ERROR(CheckScratch(context, static_cast<double>(image.size()) * (sizeof(JCOEF) + 1)));
  return JpegWriter(context).Write(image, options);
}

}  // namespace runnel
