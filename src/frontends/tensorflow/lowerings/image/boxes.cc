// Lowerings onto the ops of ops/image/boxes.cc.
#include <algorithm>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/math/math_ops.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

Values LowerSampleCrop(SourceNode& node) {
  Builder& builder = node.builder();
  const Source source = node.op().starts_with("Stateless") ? Source::kSeed : Source::kNode;
  const Value stream = StreamOf(
      node, source, [&] { return IntScalar(builder, std::max<int64_t>(node.Int("max_attempts"), 0)); });
  const Value size = node.input(0), boxes = node.input(1);
  const Value least =
      node.inputs().size() > 2 ? node.input(2) : ScalarLike(boxes, node.Float("min_object_covered"));
  const Values crop = builder.AddHost("SampleCrop", {stream, size, boxes, least}, node.attrs());
  return {Cast(crop[0], size.dtype()), Cast(crop[1], size.dtype()), crop[2]};
}

// What fills the parts of glimpses that lie outside their images: noise within each image's range.
Value GlimpseNoise(const SourceNode& node, Value images, Value shape) {
  enum : uint8_t { kUniform, kGaussian, kZero, kUnset };
  int kind = node.Choice("noise", {"uniform", "gaussian", "zero", ""});
  if (kind == kUnset) kind = node.Bool("uniform_noise") ? kUniform : kGaussian;
  if (kind == kZero) return ScalarLike(images, 0);
  const Value noise = node.builder().Lower(kind == kUniform ? "RandomUniform" : "RandomStandardNormal",
                                           {shape}, {{"dtype", DType::kFloat32}})[0];
  const Axes axes = kind == kUniform ? Axes{1, 2, 3} : Axes{1, 2};
  const Value least = Reduce(ReduceKind::kMin, images, axes, true),
              most = Reduce(ReduceKind::kMax, images, axes, true);
  if (kind == kUniform) return least + noise * (most - least);
  const Value mean = Reduce(ReduceKind::kMean, images, axes, true), centered = images - mean;
  return Minimum(
      Maximum(mean + noise * Sqrt(Reduce(ReduceKind::kMean, centered * centered, axes, true)), least), most);
}

Value LowerGlimpse(SourceNode& node) {
  Builder& builder = node.builder();
  const Value images = EnsureRank(node.input(0), 4),
              offsets = EnsureShape(node.input(2), {Shape::kUnknown, 2});
  CheckSameSize(images, 0, offsets, 0, "there must be one offset for each image");
  const Values sizes = Split(Cast(EnsureShape(node.input(1), {2}), DType::kInt64), 0, 2);
  const bool normalized = node.Bool("normalized"), centered = node.Bool("centered");
  // The second version places a glimpse by its corner, unless the offsets are both normalised and centred.
  const bool by_middle = node.op() == "ExtractGlimpse" || (normalized && centered);

  Value glimpses = images, inside = builder.Const(Tensor::Scalar(true));
  for (const int axis : {1, 2}) {
    const Value length = DimOf(images, axis), size = Squeeze(sizes[axis - 1], {0});
    Value start = Split(offsets, 1, 2)[axis - 1];
    if (normalized) start = start * Cast(length, DType::kFloat32);
    if (centered) start = (by_middle ? start / 2 : start) + Cast(length, DType::kFloat32) / 2;
    if (by_middle) start = start - Cast(size, DType::kFloat32) / 2;
    const Value wanted =
        Cast(start, DType::kInt64) + Range(IntScalar(builder, 0), size, IntScalar(builder, 1));
    const Value read = Minimum(Maximum(wanted, 0), length - 1);
    glimpses = Gather(glimpses, read, axis, 1);
    inside = And(inside, ExpandDims(ExpandDims(Equal(wanted, read), 3 - axis), 3));
  }
  return StopGradient(Select(inside, glimpses, GlimpseNoise(node, images, ShapeOf(glimpses))));
}

}  // namespace

void AddBoxesLowerings(Lowerings& ops) {
  ops.Lower("SampleDistortedBoundingBox", LowerSampleCrop);
  ops.Lower("SampleDistortedBoundingBoxV2", LowerSampleCrop);
  ops.Lower("StatelessSampleDistortedBoundingBox", LowerSampleCrop);
  ops.Lower("ExtractGlimpse", LowerGlimpse);
  ops.Lower("ExtractGlimpseV2", LowerGlimpse);
}

}  // namespace runnel
