// The ops that decode and encode image files.
#include <algorithm>
#include <limits>

#include "graph/define.h"
#include "ops/image/codecs.h"
#include "ops/image/register.h"
#include "ops/image/shape_rules.h"

namespace runnel {
namespace {

enum class Format : uint8_t { kJpeg, kPng, kGif, kBmp, kWebp };

absl::StatusOr<Format> FormatOf(std::string_view file) {
  if (file.starts_with("\xff\xd8\xff")) return Format::kJpeg;
  if (file.starts_with("\x89PNG\r\n\x1a\n")) return Format::kPng;
  if (file.starts_with("GIF8")) return Format::kGif;
  if (file.starts_with("BM")) return Format::kBmp;
  if (file.starts_with("RIFF") && file.size() > 12 && file.substr(8, 4) == "WEBP") return Format::kWebp;
  return Invalid("the ", file.size(), " bytes are not a JPEG, PNG, GIF, BMP or WebP image");
}

int IntInRange(const NodeSpec& node, std::string_view name, int least, int most) {
  const int64_t value = node.Int(name);
  Require(value >= least && value <= most, name, " must lie between ", least, " and ", most, ", but is ",
          value);
  return static_cast<int>(value);
}

// Stretches samples over uint16, or over [0, 1] as floats.
absl::StatusOr<Tensor> ConvertSamples(Context& context, Tensor image, DType dtype) {
  if (image.dtype() == dtype) return image;
  ASSIGN_OR_RETURN(Tensor converted, context.Allocate(dtype, image.shape()));
  RETURN_IF_ERROR(Dispatch<DType::kUInt8 | DType::kUInt16>(image.dtype(), [&]<class T>() {
    const std::span<const T> samples = image.values<T>();
    if (dtype == DType::kUInt16) {
      std::transform(samples.begin(), samples.end(), converted.mutable_data<uint16_t>(),
                     [](T sample) { return static_cast<uint16_t>(sample << 8); });
    } else {
      constexpr auto kScale = static_cast<float>(1.0 / std::numeric_limits<T>::max());
      std::transform(samples.begin(), samples.end(), converted.mutable_data<float>(),
                     [](T sample) { return static_cast<float>(sample) * kScale; });
    }
  }));
  return converted;
}

// All the decoding ops. As in TensorFlow, most of them read any format that the bytes turn out to have.
class Decode {
 public:
  static constexpr bool kMakesOwnOutputs = true;
  static Decode Parse(NodeSpec& node) { return Decode(node); }

  absl::StatusOr<Shape> Infer(const Shape& contents, Operands crop) const {
    RETURN_IF_ERROR(WithRank(contents, 0, "the contents").status());
    Shape image = {Shape::kUnknown, Shape::kUnknown, channels_ == 0 ? Shape::kUnknown : channels_};
    if (!crop.empty()) {
      RETURN_IF_ERROR(WithShape(crop[0].shape, {4}, "the crop window").status());
      if (crop[0].value != nullptr) {
        for (int axis : {0, 1}) image[axis] = std::max(IntAt(*crop[0].value, axis + 2), Shape::kUnknown);
      }
    }
    if (frames_ == Frames::kIfAnimated) return Shape::UnknownRank();
    return frames_ == Frames::kAlways ? Concatenate({Shape::kUnknown}, image) : image;
  }

  absl::Status Run(Context& context, const Tensor& contents, Inputs crop, Tensor& out) const {
    ASSIGN_OR_RETURN(const std::string_view file, ScalarString(contents, "the contents"));
    ASSIGN_OR_RETURN(const Format format, FormatOf(file));
    if (only_ && format != *only_)
      return Invalid("the image is not a ", *only_ == Format::kBmp ? "BMP" : "JPEG");
    if (format == Format::kBmp && !reads_bmp_) return Invalid("a BMP image needs DecodeBmp or DecodeImage");
    ASSIGN_OR_RETURN(Tensor image, Read(context, format, file, crop));
    if (frames_ == Frames::kAlways && image.rank() == 3) image = image.View(Concatenate({1}, image.shape()));
    ASSIGN_OR_RETURN(out, ConvertSamples(context, std::move(image), dtype_));
    return absl::OkStatus();
  }

 private:
  // Whether the result has an axis of frames, and if not, what becomes of an animation.
  enum class Frames : uint8_t { kAlways, kIfAnimated, kFirstOnly, kRefuse };

  explicit Decode(const NodeSpec& node) : dtype_(node.GetOr("dtype", DType::kUInt8)) {
    const std::string_view op = node.op();
    const DTypeSet dtypes =
        DType::kUInt8 | DType::kUInt16 | (op == "DecodeImage" ? DType::kFloat32 : DType::kUInt8);
    Require(dtypes.contains(dtype_), "dtype must be ", dtypes.ToString(), ", not ", dtype_);
    channels_ = op == "DecodeGif" ? 3 : IntInRange(node, "channels", 0, 4);
    Require(channels_ != 2, "channels must be 0, 1, 3 or 4, not 2");
    reads_bmp_ = op == "DecodeBmp" || op == "DecodeImage";
    if (op == "DecodeBmp") only_ = Format::kBmp;
    if (op == "DecodeAndCropJpeg") only_ = Format::kJpeg;
    if (op == "DecodeGif" || op == "DecodeWebP") frames_ = Frames::kAlways;
    if (op == "DecodeImage")
      frames_ = node.Bool("expand_animations") ? Frames::kIfAnimated : Frames::kFirstOnly;

    jpeg_.channels = channels_;
    if (op != "DecodeJpeg" && op != "DecodeAndCropJpeg") return;
    jpeg_.ratio = IntInRange(node, "ratio", 1, 8);
    Require(8 % jpeg_.ratio == 0, "ratio must be 1, 2, 4 or 8, not ", jpeg_.ratio);
    jpeg_.fancy_upscaling = node.Bool("fancy_upscaling");
    jpeg_.accurate = node.Choice("dct_method", {"INTEGER_ACCURATE", "INTEGER_FAST", ""}) == 0;
    jpeg_.recover_truncated = node.Bool("try_recover_truncated");
    jpeg_.acceptable_fraction = node.Float("acceptable_fraction");
  }

  absl::StatusOr<Tensor> Read(Context& context, Format format, std::string_view file, Inputs crop) const {
    if (format == Format::kBmp) return DecodeBmp(context, file, channels_);
    if (format == Format::kGif) return ReadGif(context, file);
    if (format == Format::kWebp) return ReadWebp(context, file);
    if (format == Format::kPng) {
      return DecodePng(context, file, channels_, dtype_ == DType::kUInt8 ? dtype_ : DType::kUInt16);
    }
    JpegReadOptions options = jpeg_;
    if (!crop.empty()) {
      RETURN_IF_ERROR(WithShape(crop[0].shape(), {4}, "the crop window").status());
      std::copy_n(crop[0].data<int32_t>(), 4, options.crop.emplace().begin());
    }
    return DecodeJpeg(context, file, options);
  }

  absl::StatusOr<Tensor> ReadGif(Context& context, std::string_view file) const {
    if (channels_ != 0 && channels_ != 3) return Invalid("a GIF decodes to 3 channels, not ", channels_);
    ASSIGN_OR_RETURN(Tensor frames, DecodeGif(context, file, frames_ == Frames::kFirstOnly));
    if (frames_ == Frames::kAlways || frames_ == Frames::kIfAnimated) return frames;
    if (frames.dim(0) > 1)
      return Invalid("a GIF of ", frames.dim(0), " frames needs DecodeGif or DecodeImage");
    return RowOf(frames, 0);
  }

  absl::StatusOr<Tensor> ReadWebp(Context& context, std::string_view file) const {
    ASSIGN_OR_RETURN(Tensor image, DecodeWebp(context, file));
    const int64_t own = image.dim(image.rank() - 1);
    if (channels_ != 0 && channels_ != own)
      return Invalid("the WebP image has ", own, " channels, not ", channels_);
    if (image.rank() == 3) image = image.View(Concatenate({1}, image.shape()));
    if (frames_ == Frames::kAlways || frames_ == Frames::kIfAnimated) return image;
    if (image.dim(0) == 0 || (frames_ == Frames::kRefuse && image.dim(0) > 1))
      return Invalid("a WebP of ", image.dim(0), " frames needs DecodeWebP or DecodeImage");
    return RowOf(image, 0);
  }

  DType dtype_;
  int channels_ = 0;
  Frames frames_ = Frames::kRefuse;
  bool reads_bmp_ = false;
  std::optional<Format> only_;
  JpegReadOptions jpeg_;
};

struct ExtractJpegShape {
  static ExtractJpegShape Parse(NodeSpec& node) {
    Require(kIndices.contains(node.Type("output_type")), "output_type must be int32 or int64");
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*contents*/) { return Shape{3}; }
  static absl::Status Run(Context& context, const Tensor& contents, Tensor& out) {
    ASSIGN_OR_RETURN(const std::string_view file, ScalarString(contents, "the contents"));
    ASSIGN_OR_RETURN(const Shape shape, ReadJpegShape(context, file));
    out = IntVector(out.dtype(), shape.dims());
    return absl::OkStatus();
  }
};

// Also EncodeJpegVariableQuality, which has the quality as an input and no attributes.
struct EncodeJpegOp {
  JpegWriteOptions options;
  int64_t channels = Shape::kUnknown;

  static EncodeJpegOp Parse(NodeSpec& node) {
    if (node.op() != "EncodeJpeg") return {};
    constexpr int64_t kChannels[] = {Shape::kUnknown, 1, 3};
    return {{.quality = IntInRange(node, "quality", 0, 100),
             .progressive = node.Bool("progressive"),
             .optimize_size = node.Bool("optimize_size"),
             .chroma_downsampling = node.Bool("chroma_downsampling"),
             .density_in_centimeters = node.Choice("density_unit", {"in", "cm"}) == 1,
             .x_density = IntInRange(node, "x_density", 0, UINT16_MAX),
             .y_density = IntInRange(node, "y_density", 0, UINT16_MAX),
             .xmp_metadata = node.String("xmp_metadata")},
            kChannels[node.Choice("format", {"", "grayscale", "rgb"})]};
  }

  absl::StatusOr<Shape> Infer(const Shape& image, Operands /*quality*/) const {
    RETURN_IF_ERROR(WithShape(image, {Shape::kUnknown, Shape::kUnknown, channels}, "the image").status());
    return Shape{};
  }

  absl::Status Run(Context& context, const Tensor& image, Inputs quality, Tensor& out) const {
    JpegWriteOptions chosen = options;
    if (!quality.empty()) {
      ASSIGN_OR_RETURN(const int64_t value, ScalarInt(quality[0], "the quality"));
      chosen.quality = static_cast<int>(value);
    }
    ASSIGN_OR_RETURN(*out.mutable_data<std::string>(), EncodeJpeg(context, image, chosen));
    return absl::OkStatus();
  }
};

struct EncodePngOp {
  int compression;

  static EncodePngOp Parse(NodeSpec& node) {
    node.Expect(0, DType::kUInt8 | DType::kUInt16);
    return {IntInRange(node, "compression", -1, 9)};
  }

  static absl::StatusOr<Shape> Infer(const Shape& images) {
    RETURN_IF_ERROR(RequireRankAtLeast(images, 3, "the image"));
    return images.has_rank() ? SubShape(images, 0, images.rank() - 3) : images;
  }

  absl::Status Run(Context& context, const Tensor& images, Tensor& files) const {
    const Shape shape = SubShape(images.shape(), files.rank());
    for (int64_t i = 0; i < files.size(); ++i) {
      const Tensor image = images.View(shape, i * shape.num_elements());
      ASSIGN_OR_RETURN(files.mutable_data<std::string>()[i], EncodePng(context, image, compression));
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterImageCodecOps(OpRegistry& ops) {
  const OpTraits slow = {.slow = true};
  for (const char* name : {"DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg",
                           "DecodePng", "DecodeWebP"}) {
    ops.Host<Decode>(name, slow);
  }
  ops.Host<ExtractJpegShape>("ExtractJpegShape");
  ops.Host<EncodeJpegOp>("EncodeJpeg", slow);
  ops.Host<EncodeJpegOp>("EncodeJpegVariableQuality", slow);
  ops.Host<EncodePngOp>("EncodePng", slow);
}

}  // namespace runnel
