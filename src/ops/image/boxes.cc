// Drawing boxes on images, and choosing random crops around them. A box is [top, left, bottom, right], as
// fractions of the image.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/image/shape_rules.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

// In pixels.
struct Rectangle {
  int64_t top, left, bottom, right;

  // `box` over an image of that size. An edge beyond 2^31 pixels, or not a number, lies far outside any
  // image.
  static Rectangle Scaled(const float* box, int64_t height, int64_t width) {
    const auto edge = [](float fraction, int64_t size) {
      constexpr float kFar = 0x1p40F;
      const float position = fraction * static_cast<float>(size);
      return static_cast<int64_t>(position > -kFar ? std::min(position, kFar) : -kFar);
    };
    return {edge(box[0], height), edge(box[1], width), edge(box[2], height), edge(box[3], width)};
  }

  Rectangle Within(const Rectangle& other) const {
    return {std::max(top, other.top), std::max(left, other.left), std::min(bottom, other.bottom),
            std::min(right, other.right)};
  }
  bool is_inverted() const { return top > bottom || left > right; }
  float area() const { return is_inverted() ? 0 : static_cast<float>((bottom - top) * (right - left)); }
};

struct DrawBoundingBoxes {
  // Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
  static constexpr float kPalette[][4] = {{1, 1, 0, 1},     {0, 0, 1, 1},     {1, 0, 0, 1},   {0, 1, 0, 1},
                                          {0.5, 0, 0.5, 1}, {0.5, 0.5, 0, 1}, {0.5, 0, 0, 1}, {0, 0, 0.5, 1},
                                          {0, 1, 1, 1},     {1, 0, 1, 1}};

  static absl::StatusOr<Shape> Infer(const Shape& any_images, const Shape& boxes, Operands colors) {
    ASSIGN_OR_RETURN(Shape images, WithRank(any_images, 4, "the images"));
    const int64_t channels = images[3];
    if (channels == 0 || channels == 2 || channels > 4)
      return Invalid("images of shape ", images, " must have 1, 3 or 4 channels");
    RETURN_IF_ERROR(WithShape(boxes, {images[0], Shape::kUnknown, 4}, "the boxes").status());
    for (const Operand& table : colors) {
      ASSIGN_OR_RETURN(const Shape shape, WithRank(table.shape, 2, "the colors"));
      if (Known(shape[1]) && shape[1] < channels)
        return Invalid("colors of shape ", shape, " have fewer than ", channels, " channels");
    }
    return images;
  }

  static const float* ColorOf(int64_t box, Inputs colors, int64_t channels) {
    if (!colors.empty() && colors[0].size() > 0)
      return colors[0].data<float>() + box % colors[0].dim(0) * colors[0].dim(1);
    return kPalette[channels == 1 ? 0 : box % std::ssize(kPalette)];
  }

  static absl::Status Run(Context& context, const Tensor& images, const Tensor& boxes, Inputs colors,
                          Tensor& out) {
    CopyElements(images, 0, out, 0, out.size());
    const int64_t height = out.dim(1), width = out.dim(2), channels = out.dim(3);
    for (int64_t i = 0; i < boxes.size() / 4 && out.size() > 0; ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const Rectangle box = Rectangle::Scaled(boxes.data<float>() + 4 * i, height - 1, width - 1);
      const Rectangle seen = box.Within({0, 0, height - 1, width - 1});
      if (seen.is_inverted()) continue;
      const float* color = ColorOf(i % boxes.dim(1), colors, channels);
      const auto paint = [&](int64_t y, int64_t x) {
        if (y < 0 || y >= height || x < 0 || x >= width) return;
        std::copy_n(color, channels,
                    out.mutable_data<float>() + ((i / boxes.dim(1) * height + y) * width + x) * channels);
      };
      for (int64_t x = seen.left; x <= seen.right; ++x) {
        for (const int64_t y : {box.top, box.bottom}) paint(y, x);
      }
      for (int64_t y = seen.top; y <= seen.bottom; ++y) {
        for (const int64_t x : {box.left, box.right}) paint(y, x);
      }
    }
    return absl::OkStatus();
  }

  static void Grad(Backward& /*backward*/) {}
};

// The core op SampleCrop(stream, image size, boxes, least share of a box to cover) gives the int64 begin and
// size of a slice, and that slice as a box. Its arithmetic and its draws follow TensorFlow's, so seeds give
// the same crops.
class SampleCrop {
 public:
  static SampleCrop Parse(NodeSpec& node) {
    ExpectStream(node);
    node.Expect(1, kIntegers);
    for (const DType dtype : {DType::kInt64, DType::kInt64, DType::kFloat32}) node.Output(dtype);
    return SampleCrop(node);
  }

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*stream*/, const Shape& size,
                                                  const Shape& boxes, const Shape& least_covered) {
    RETURN_IF_ERROR(WithShape(size, {3}, "image_size").status());
    RETURN_IF_ERROR(WithShape(boxes, {Shape::kUnknown, Shape::kUnknown, 4}, "the bounding boxes").status());
    RETURN_IF_ERROR(WithRank(least_covered, 0, "min_object_covered").status());
    return std::vector<Shape>{{3}, {3}, {1, 1, 4}};
  }

  absl::Status Run(Context& context, const Tensor& stream, const Tensor& image_size, const Tensor& boxes,
                   const Tensor& least_covered, Tensor& begin, Tensor& size, Tensor& box) const {
    const int64_t height = IntAt(image_size, 0), width = IntAt(image_size, 1);
    const float least = *least_covered.data<float>();
    if (std::min(height, width) < 0 || std::max(height, width) >= std::numeric_limits<int32_t>::max()) {
      return Invalid("an image cannot be ", height, " by ", width);
    }
    if (!(least >= 0)) return Invalid("min_object_covered cannot be ", least);
    if (boxes.size() == 0 && !image_is_default_box_)
      return Invalid("there are no bounding boxes, and use_image_if_no_bounding_boxes is false");
    for (const float edge : boxes.values<float>()) {
      if (!(edge >= 0 && edge <= 1))
        return Invalid("a bounding box's edges must lie between 0 and 1, but one is ", edge);
    }

    ASSIGN_OR_RETURN(const Philox blocks, PhiloxOf(stream));
    PhiloxWords words(blocks);
    const Rectangle image = {0, 0, height, width};
    Rectangle crop = image;
    for (int64_t attempt = 0; attempt < attempts_; ++attempt) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const std::optional<Rectangle> drawn = Draw(words, height, width);
      if (!drawn || !CoversABox(*drawn, image, boxes, least)) continue;
      crop = *drawn;
      break;
    }
    begin = Tensor::Vector<int64_t>({crop.top, crop.left, 0});
    size = Tensor::Vector<int64_t>({crop.bottom - crop.top, crop.right - crop.left, -1});
    const std::array edges = {crop.top, crop.left, crop.bottom, crop.right};
    for (int i = 0; i < 4; ++i) {
      box.mutable_data<float>()[i] =
          static_cast<float>(edges[i]) / static_cast<float>(i % 2 == 0 ? height : width);
    }
    return absl::OkStatus();
  }

 private:
  explicit SampleCrop(const NodeSpec& node)
      : aspects_(ReadRange(node, "aspect_ratio_range", std::numeric_limits<float>::max())),
        areas_(ReadRange(node, "area_range", 1)),
        attempts_(node.Int("max_attempts")),
        image_is_default_box_(node.Bool("use_image_if_no_bounding_boxes")) {
    Require(attempts_ > 0, "max_attempts must be positive, but is ", attempts_);
  }

  static std::array<float, 2> ReadRange(const NodeSpec& node, std::string_view name, float most) {
    const auto& ends = node.Get<std::vector<float>>(name);
    Require(ends.size() == 2, name, " must have 2 entries, not ", ends.size());
    for (const float end : ends)
      Require(end > 0 && end <= most, name, " must lie in (0, ", most, "], but holds ", end);
    return {ends[0], ends[1]};
  }

  static bool CoversABox(const Rectangle& crop, const Rectangle& image, const Tensor& boxes, float least) {
    const auto covers = [&](const Rectangle& box) {
      return box.area() >= 1 && crop.Within(box).area() / box.area() >= least;
    };
    for (int64_t i = 0; i < boxes.size(); i += 4) {
      if (covers(Rectangle::Scaled(boxes.data<float>() + i, image.bottom, image.right))) return true;
    }
    return boxes.size() == 0 && covers(image);
  }

  // Draws an aspect ratio, then a height that gives an allowed area, then a place. Rounding may defeat it.
  std::optional<Rectangle> Draw(PhiloxWords& words, int64_t image_height, int64_t image_width) const {
    const float aspect = UniformFloat(words()) * (aspects_[1] - aspects_[0]) + aspects_[0];
    if (image_height == 0 || image_width == 0 || areas_[0] > areas_[1] || !(aspect > 0)) return std::nullopt;
    const auto rounded = [](float x) {
      return static_cast<int64_t>(std::rint(std::clamp(x, -0x1p31F, 0x1p31F)));
    };
    const auto width_of = [&](int64_t height) { return rounded(static_cast<float>(height) * aspect); };
    const auto area_of = [&](int64_t height) { return static_cast<float>(height * width_of(height)); };
    const auto pixels = [&](float share) {
      return share * static_cast<float>(image_width) * static_cast<float>(image_height);
    };
    const float least_area = pixels(areas_[0]), most_area = pixels(areas_[1]);

    int64_t tallest = rounded(std::sqrt(most_area / aspect));
    if (width_of(tallest) > image_width) {
      tallest = static_cast<int64_t>((static_cast<double>(image_width) + 0.5 - 1e-7) / aspect);
      if (width_of(tallest) > image_width) --tallest;
    }
    tallest = std::min(tallest, image_height);
    int64_t height = std::min(rounded(std::sqrt(least_area / aspect)), tallest);
    if (height < tallest) height += words() % (tallest - height + 1);
    if (area_of(height) < least_area) ++height;
    if (area_of(height) > most_area) --height;
    const int64_t width = width_of(height);
    if (area_of(height) < least_area || area_of(height) > most_area || std::min(height, width) <= 0 ||
        height > image_height || width > image_width) {
      return std::nullopt;
    }
    const int64_t top = height < image_height ? words() % (image_height - height) : 0;
    const int64_t left = width < image_width ? words() % (image_width - width) : 0;
    return Rectangle{top, left, top + height, left + width};
  }

  std::array<float, 2> aspects_;
  std::array<float, 2> areas_;
  int64_t attempts_;
  bool image_is_default_box_;
};

}  // namespace

void RegisterBoxOps(OpRegistry& ops) {
  ops.Host<DrawBoundingBoxes>("DrawBoundingBoxes", {.widens = true});
  ops.Host<DrawBoundingBoxes>("DrawBoundingBoxesV2", {.widens = true});
  ops.Private<SampleCrop>("SampleCrop");
}

}  // namespace runnel
