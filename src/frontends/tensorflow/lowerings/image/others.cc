// The short lowerings onto the ops of ops/image/.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

Value AdjustContrast(Value images, Value factor) {
  RequireDType(images, DType::kFloat32);
  const Value mean = Reduce(ReduceKind::kMean, images, {-3, -2}, true);
  return (images - mean) * EnsureRank(factor, 0) + mean;
}

Value LowerClippedContrast(SourceNode& node) {
  const Value adjusted = AdjustContrast(Cast(node.input(0), DType::kFloat32), node.input(1));
  return Maximum(Minimum(adjusted, EnsureRank(node.input("max_value"), 0)),
                 EnsureRank(node.input("min_value"), 0));
}

// The core ops have TensorFlow's inputs, but take and give only float32 images.
Value LowerAsFloat(SourceNode& node) {
  Values inputs = node.inputs();
  Value& images = inputs[node.op() == "CropAndResizeGradBoxes" ? 1 : 0];
  RequireDType(images, kReal | kHalves);
  images = Cast(images, DType::kFloat32);
  return Cast(ApplyHost(node.op(), inputs, node.attrs()), node.output_dtypes()[0]);
}

template <int kRank>
Value LowerPatches(SourceNode& node) {
  const ImageLayout layout(kRank, false);
  Window window = layout.ReadWindow(node, node.Ints("strides"));
  if (kRank == 4) window.dilations = layout.Spatial(node.Ints("rates"), "rates");
  return ApplyHost("Patches", {node.input(0)},
                   WindowAttrs(window).With("sizes", layout.Spatial(node.Ints("ksizes"), "ksizes")));
}

Value LowerProjectiveTransform(SourceNode& node) {
  const Value images = node.input(0);
  const Value fill = node.inputs().size() > 3 ? Cast(node.input(3), images.dtype()) : ScalarLike(images, 0);
  return ApplyHost("Warp", {images, node.input(1), node.input(2), fill}, node.attrs());
}

}  // namespace

void AddOtherImageLowerings(Lowerings& ops) {
  ops.Lower("AdjustContrast", LowerClippedContrast);
  ops.Lower("AdjustContrastv2", AdjustContrast, {.widens = true});

  for (const char* name : {"CropAndResize", "CropAndResizeGradImage", "CropAndResizeGradBoxes"}) {
    ops.Lower(name, LowerAsFloat);
  }

  ops.Lower("ExtractImagePatches", LowerPatches<4>);
  ops.Lower("ExtractVolumePatches", LowerPatches<5>);

  ops.Lower("ImageProjectiveTransformV2", LowerProjectiveTransform, {.widens = true});
  ops.Lower("ImageProjectiveTransformV3", LowerProjectiveTransform, {.widens = true});
}

}  // namespace runnel
