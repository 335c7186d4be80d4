#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/elements.h"
#include "core/status.h"
#include "ops/image/codecs.h"

namespace runnel {
namespace {

// Reads frame by frame, since giflib's reader of whole files allocates whatever their headers ask for.
class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file), gif_(DGifOpen(this, ReadBytes, &open_error_)) {}
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() {
    if (gif_ != nullptr) DGifCloseFile(gif_, nullptr);
  }

  // Moves to the next frame, if there is one. Skip or Draw must follow.
  absl::StatusOr<bool> NextFrame() {
    if (gif_ == nullptr) return Error(open_error_);
    transparent_ = NO_TRANSPARENT_COLOR;
    // TensorFlow accepts a file that ends after a frame, without its trailer.
    while (!rest_.empty()) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      RETURN_IF_ERROR(Checked(DGifGetRecordType(gif_, &record)));
      if (record == TERMINATE_RECORD_TYPE) break;
      if (record == IMAGE_DESC_RECORD_TYPE) {
        RETURN_IF_ERROR(Checked(DGifGetImageHeader(gif_)));
        if (frame().Width <= 0 || frame().Height <= 0) return Invalid("invalid GIF: a frame is empty");
        return true;
      }
      RETURN_IF_ERROR(ReadExtension());
    }
    return false;
  }

  const GifImageDesc& frame() const { return gif_->Image; }

  absl::Status Skip() {
    int code_size = 0;
    GifByteType* block = nullptr;
    RETURN_IF_ERROR(Checked(DGifGetCode(gif_, &code_size, &block)));
    while (block != nullptr) RETURN_IF_ERROR(Checked(DGifGetCodeNext(gif_, &block)));
    return absl::OkStatus();
  }

  // Whatever lies beyond the [height, width, 3] canvas is left out.
  absl::Status Draw(Context& context, Tensor& canvas) {
    // The first row and the step of each pass.
    using Passes = std::vector<std::pair<int, int>>;
    const Passes passes = frame().Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}};
    std::vector<GifPixelType> line(frame().Width);
    for (const auto& [first, step] : passes) {
      for (int y = first; y < frame().Height; y += step) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        RETURN_IF_ERROR(Checked(DGifGetLine(gif_, line.data(), frame().Width)));
        if (frame().Top + y < canvas.dim(0)) RETURN_IF_ERROR(DrawLine(line, frame().Top + y, canvas));
      }
    }
    return absl::OkStatus();
  }

 private:
  static int ReadBytes(GifFileType* gif, GifByteType* to, int count) {
    std::string_view& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const size_t read = rest.copy(reinterpret_cast<char*>(to), count);
    rest.remove_prefix(read);
    return static_cast<int>(read);
  }

  static absl::Status Error(int code) {
    const char* cause = GifErrorString(code);
    return Invalid("invalid GIF: ", cause == nullptr ? "it cannot be read" : cause);
  }
  absl::Status Checked(int result) const { return result == GIF_OK ? absl::OkStatus() : Error(gif_->Error); }

  absl::Status ReadExtension() {
    int kind = 0;
    GifByteType* block = nullptr;  // Its length, then its bytes.
    RETURN_IF_ERROR(Checked(DGifGetExtension(gif_, &kind, &block)));
    GraphicsControlBlock control;
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) RETURN_IF_ERROR(Checked(DGifGetExtensionNext(gif_, &block)));
    return absl::OkStatus();
  }

  absl::Status DrawLine(std::span<const GifPixelType> line, int64_t y, Tensor& canvas) const {
    const ColorMapObject* palette = frame().ColorMap != nullptr ? frame().ColorMap : gif_->SColorMap;
    if (palette == nullptr) return Invalid("invalid GIF: a frame has no palette");
    const int64_t visible = std::min<int64_t>(frame().Width, canvas.dim(1) - frame().Left);
    for (int64_t x = 0; x < visible; ++x) {
      if (line[x] >= palette->ColorCount) {
        return Invalid("invalid GIF: colour ", line[x], " is not in a palette of ", palette->ColorCount);
      }
      if (line[x] == transparent_) continue;
      std::memcpy(canvas.mutable_data<uint8_t>() + (y * canvas.dim(1) + frame().Left + x) * 3,
                  &palette->Colors[line[x]], 3);
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
  int open_error_ = 0;
  GifFileType* gif_;
  int transparent_ = NO_TRANSPARENT_COLOR;
};

// As in TensorFlow, the canvas has the size of the largest frame, whatever the file's header says.
absl::StatusOr<Shape> MeasureGif(std::string_view file) {
  GifReader reader(file);
  Shape shape = {0, 0, 0, 3};
  while (true) {
    ASSIGN_OR_RETURN(const bool found, reader.NextFrame());
    if (!found) break;
    ++shape[0];
    shape[1] = std::max<int64_t>(shape[1], reader.frame().Height);
    shape[2] = std::max<int64_t>(shape[2], reader.frame().Width);
    RETURN_IF_ERROR(reader.Skip());
  }
  if (shape[0] == 0) return Invalid("invalid GIF: it has no frames");
  return shape;
}

}  // namespace

absl::StatusOr<Tensor> DecodeGif(Context& context, std::string_view file, bool first_frame_only) {
  ASSIGN_OR_RETURN(Shape shape, MeasureGif(file));
  if (first_frame_only) shape[0] = 1;
  ASSIGN_OR_RETURN(Tensor frames, context.Zeros(DType::kUInt8, shape));
  GifReader reader(file);
  for (int64_t index = 0; index < shape[0]; ++index) {
    Tensor canvas = RowOf(frames, index);
    if (index > 0) CopyElements(RowOf(frames, index - 1), 0, canvas, 0, canvas.size());
    ASSIGN_OR_RETURN(const bool found, reader.NextFrame());
    if (!found) return Invalid("invalid GIF: frame ", index, " is missing");
    RETURN_IF_ERROR(reader.Draw(context, canvas));
  }
  return frames;
}

}  // namespace runnel
