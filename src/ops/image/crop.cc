// CropAndResize and its gradients. A box is [top, left, bottom, right], where 0 and 1 are the centres of the
// image's first and last pixels.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/image/shape_rules.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

// Where one row, or one column, of a crop lies in the image.
struct Sample {
  bool inside = false;
  int64_t low = 0;
  int64_t high = 0;
  float fraction = 0;  // Of the way from `low` to `high`.
  float along = 0;     // Of the way through the box.
};

class Cropping {
 public:
  explicit Cropping(const NodeSpec& node) : nearest_(node.Choice("method", {"bilinear", "nearest"}) == 1) {}

 protected:
  // One pixel of a crop. The corners are the offsets in the images of the top left, top right, bottom left
  // and bottom right pixels around it.
  struct Pixel {
    int64_t offset;  // In the crops.
    Sample y, x;
    std::array<int64_t, 4> corners;
    bool inside() const { return y.inside && x.inside; }
  };

  static absl::StatusOr<int64_t> CountBoxes(const Shape& boxes, const Shape& indices) {
    // TensorFlow takes no boxes in any shape.
    if (boxes.num_elements() == 0 && Compatible(indices.num_elements(), 0)) return 0;
    ASSIGN_OR_RETURN(const Shape matrix, WithShape(boxes, {Shape::kUnknown, 4}, "the boxes"));
    ASSIGN_OR_RETURN(const Shape vector, WithShape(indices, {matrix[0]}, "the box indices"));
    return vector[0];
  }

  static absl::Status CheckCrops(const Shape& crops, const Shape& images, const Shape& boxes,
                                 const Shape& indices) {
    ASSIGN_OR_RETURN(const int64_t count, CountBoxes(boxes, indices));
    RETURN_IF_ERROR(AsImages(images, "the images").status());
    RETURN_IF_ERROR(AsImages(crops, "the gradient").status());
    return WithShape(crops, {count, Shape::kUnknown, Shape::kUnknown, DimOrUnknown(images, 3)},
                     "the gradient")
        .status();
  }

  static absl::Status CheckIndices(const Tensor& indices, int64_t batch) {
    for (const int32_t index : indices.values<int32_t>()) {
      if (index < 0 || index >= batch)
        return OutOfRange("box index ", index, " is not in a batch of ", batch);
    }
    return absl::OkStatus();
  }

  // Visits one row of the crops, counted across the boxes.
  template <class Visit>
  void ForEachPixel(const Tensor& images, const Tensor& boxes, const Tensor& indices, const Tensor& crops,
                    int64_t row, const Visit& visit) const {
    const int64_t index = row / crops.dim(1), width = images.dim(2), channels = images.dim(3);
    const float* box = boxes.data<float>() + 4 * index;
    const Sample y = Locate(box[0], box[2], images.dim(1), crops.dim(1), row % crops.dim(1));
    const int64_t first_row = indices.data<int32_t>()[index] * images.dim(1);
    const auto at = [&](int64_t line, int64_t column) {
      return ((first_row + line) * width + column) * channels;
    };
    for (int64_t column = 0; column < crops.dim(2); ++column) {
      const Sample x = Locate(box[1], box[3], width, crops.dim(2), column);
      visit(Pixel{(row * crops.dim(2) + column) * channels,
                  y,
                  x,
                  {at(y.low, x.low), at(y.low, x.high), at(y.high, x.low), at(y.high, x.high)}});
    }
  }

  static double RowCost(const Tensor& crops) {
    return static_cast<double>(crops.dim(2)) * (15 + static_cast<double>(crops.dim(3)));
  }
  bool nearest() const { return nearest_; }
  Attrs MethodAttr() const { return {{"method", nearest_ ? "nearest" : "bilinear"}}; }

 private:
  Sample Locate(float begin, float end, int64_t inputs, int64_t outputs, int64_t output) const {
    const auto last = static_cast<float>(inputs - 1), steps = static_cast<float>(outputs - 1);
    const auto step = static_cast<float>(output);
    const float position =
        outputs > 1 ? begin * last + step * ((end - begin) * last / steps) : 0.5F * (begin + end) * last;
    if (!(position >= 0 && position <= last)) return {};
    const auto index = [inputs](float whole) { return std::min(static_cast<int64_t>(whole), inputs - 1); };
    const float along = outputs > 1 ? step / steps : 0.5F;
    if (nearest_) return {true, index(std::round(position)), index(std::round(position)), 0, along};
    const float below = std::floor(position);
    return {true, index(below), index(std::ceil(position)), position - below, along};
  }

  bool nearest_;
};

// TensorFlow differentiates with respect to the boxes as if the method were always bilinear.
Value GradOfBoxes(Value dcrops, Value images, Value boxes, Value indices) {
  return ApplyHost("CropAndResizeGradBoxes", {dcrops, images, boxes, indices}, {{"method", "bilinear"}});
}

struct CropAndResize : Cropping {
  float extrapolation;

  static CropAndResize Parse(NodeSpec& node) {
    node.Expect(0, DType::kFloat32);
    return {Cropping(node), node.Float("extrapolation_value")};
  }

  static absl::StatusOr<Shape> Infer(const Shape& any_images, const Shape& boxes, const Shape& indices,
                                     const Operand& size) {
    ASSIGN_OR_RETURN(const Shape images, AsImages(any_images, "the images"));
    ASSIGN_OR_RETURN(const int64_t count, CountBoxes(boxes, indices));
    return ImagesOfSize(count, size, images[3]);
  }

  absl::Status Run(Context& context, const Tensor& images, const Tensor& boxes, const Tensor& indices,
                   const Tensor& /*size*/, Tensor& crops) const {
    RETURN_IF_ERROR(CheckIndices(indices, images.dim(0)));
    for (const float edge : boxes.values<float>()) {
      if (!std::isfinite(edge)) return Invalid("the boxes must be finite, but hold ", edge);
    }
    if (crops.size() == 0) return absl::OkStatus();
    return ParallelEach(context, crops.dim(0) * crops.dim(1), RowCost(crops), [&](int64_t row) {
      ForEachPixel(images, boxes, indices, crops, row, [&](const Pixel& pixel) {
        Interpolate(images.data<float>(), pixel, crops.dim(3), crops.mutable_data<float>() + pixel.offset);
      });
    });
  }

  void Interpolate(const float* images, const Pixel& pixel, int64_t channels, float* to) const {
    const float *a = images + pixel.corners[0], *b = images + pixel.corners[1];
    const float *c = images + pixel.corners[2], *d = images + pixel.corners[3];
    if (!pixel.inside()) {
      std::fill_n(to, channels, extrapolation);
    } else if (nearest()) {
      std::copy_n(a, channels, to);
    } else {
      ForEachLane(channels, [=, x = pixel.x.fraction, y = pixel.y.fraction](int64_t i) {
        const float top = a[i] + (b[i] - a[i]) * x, bottom = c[i] + (d[i] - c[i]) * x;
        to[i] = top + (bottom - top) * y;
      });
    }
  }

  void Grad(Backward& backward) const {
    const Value images = backward.input(0), boxes = backward.input(1), indices = backward.input(2);
    const Value dcrops = backward.cotangent();
    if (backward.wants(0)) {
      backward.Add(
          0, ApplyHost("CropAndResizeGradImage", {dcrops, boxes, indices, ShapeOf(images)}, MethodAttr()));
    }
    if (backward.wants(1)) backward.Add(1, GradOfBoxes(dcrops, images, boxes, indices));
  }
};

struct CropAndResizeGradImage : Cropping {
  static CropAndResizeGradImage Parse(NodeSpec& node) { return {Cropping(node)}; }

  static absl::StatusOr<Shape> Infer(const Shape& dcrops, const Shape& boxes, const Shape& indices,
                                     const Operand& images_shape) {
    ASSIGN_OR_RETURN(const Shape images, images_shape.AsShape());
    RETURN_IF_ERROR(CheckCrops(dcrops, images, boxes, indices));
    return WithRank(images, 4, "the images");
  }

  absl::Status Run(Context& context, const Tensor& dcrops, const Tensor& boxes, const Tensor& indices,
                   const Tensor& /*images_shape*/, Tensor& dimages) const {
    RETURN_IF_ERROR(CheckIndices(indices, dimages.dim(0)));
    std::fill_n(dimages.mutable_data<float>(), dimages.size(), 0.0F);
    if (dcrops.size() == 0) return absl::OkStatus();
    for (int64_t row = 0; row < dcrops.dim(0) * dcrops.dim(1); ++row) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      ForEachPixel(dimages, boxes, indices, dcrops, row, [&](const Pixel& pixel) {
        if (!pixel.inside()) return;
        const float x = pixel.x.fraction, y = pixel.y.fraction;
        const std::array<float, 4> weights = {(1 - y) * (1 - x), (1 - y) * x, y * (1 - x), y * x};
        const float* from = dcrops.data<float>() + pixel.offset;
        for (int corner = 0; corner < (nearest() ? 1 : 4); ++corner) {
          float* to = dimages.mutable_data<float>() + pixel.corners[corner];
          ForEachLane(dcrops.dim(3), [=, weight = weights[corner]](int64_t i) { to[i] += from[i] * weight; });
        }
      });
    }
    return absl::OkStatus();
  }

  void Grad(Backward& backward) const {
    const Value dcrops = backward.input(0), boxes = backward.input(1), indices = backward.input(2);
    const Value size = Stack({DimOf(dcrops, 1), DimOf(dcrops, 2)});
    backward.Add(0, ApplyHost("CropAndResize", {backward.cotangent(), boxes, indices, size},
                              MethodAttr().With("extrapolation_value", 0.0F)));
    if (backward.wants(1) && !nearest())
      backward.Add(1, GradOfBoxes(dcrops, backward.cotangent(), boxes, indices));
  }
};

struct CropAndResizeGradBoxes : Cropping {
  static CropAndResizeGradBoxes Parse(NodeSpec& node) {
    node.Choice("method", {"bilinear"});
    return {Cropping(node)};
  }

  static absl::StatusOr<Shape> Infer(const Shape& dcrops, const Shape& images, const Shape& boxes,
                                     const Shape& indices) {
    RETURN_IF_ERROR(CheckCrops(dcrops, images, boxes, indices));
    ASSIGN_OR_RETURN(const int64_t count, CountBoxes(boxes, indices));
    return Shape{count, 4};
  }

  absl::Status Run(Context& context, const Tensor& dcrops, const Tensor& images, const Tensor& boxes,
                   const Tensor& indices, Tensor& dboxes) const {
    RETURN_IF_ERROR(CheckIndices(indices, images.dim(0)));
    std::fill_n(dboxes.mutable_data<float>(), dboxes.size(), 0.0F);
    if (dcrops.size() == 0) return absl::OkStatus();
    const int64_t rows = dcrops.dim(1);
    return ParallelEach(context, dcrops.dim(0), static_cast<double>(rows) * RowCost(dcrops),
                        [&](int64_t box) {
                          for (int64_t row = box * rows; row < (box + 1) * rows; ++row) {
                            ForEachPixel(images, boxes, indices, dcrops, row, [&](const Pixel& pixel) {
                              if (pixel.inside())
                                AddPixel(dcrops, images, pixel, dboxes.mutable_data<float>() + 4 * box);
                            });
                          }
                        });
  }

  static void AddPixel(const Tensor& dcrops, const Tensor& images, const Pixel& pixel, float* dbox) {
    const float x = pixel.x.fraction, y = pixel.y.fraction;
    float dy = 0, dx = 0;
    for (int64_t i = 0; i < images.dim(3); ++i) {
      const auto corner = [&](int which) { return images.data<float>()[pixel.corners[which] + i]; };
      const float share = dcrops.data<float>()[pixel.offset + i];
      dy += share * ((1 - x) * (corner(2) - corner(0)) + x * (corner(3) - corner(1)));
      dx += share * ((1 - y) * (corner(1) - corner(0)) + y * (corner(3) - corner(2)));
    }
    dy *= static_cast<float>(images.dim(1) - 1);
    dx *= static_cast<float>(images.dim(2) - 1);
    dbox[0] += dy * (1 - pixel.y.along);
    dbox[1] += dx * (1 - pixel.x.along);
    dbox[2] += dy * pixel.y.along;
    dbox[3] += dx * pixel.x.along;
  }
};

}  // namespace

void RegisterCropOps(OpRegistry& ops) {
  ops.Private<CropAndResize>("CropAndResize");
  ops.Private<CropAndResizeGradImage>("CropAndResizeGradImage");
  ops.Private<CropAndResizeGradBoxes>("CropAndResizeGradBoxes");
}

}  // namespace runnel
