// TensorFlow's convolutions and their gradients.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

struct ConvForm {
  int rank = 4;
  bool depthwise = false;
  // A gradient op is given the tensor whose gradient it computes, rather than that tensor's shape.
  bool takes_tensor = false;
};

// A depthwise filter of [height, width, channels, multiplier] has a group for each channel.
Value GroupedShape(Value depthwise_shape) {
  const Values sizes = Split(EnsureShape(depthwise_shape, {4}), 0, 4);
  return Concat({sizes[0], sizes[1], OnesLike(sizes[2]), sizes[2] * sizes[3]}, 0);
}

Value GroupedFilter(Value depthwise) { return Reshape(depthwise, GroupedShape(ShapeOf(depthwise))); }

void CheckDepthwise(Value image, Value filter) {
  CheckSameSize(image, 3, filter, 2, "a depthwise filter must have as many input channels as the image");
}

Value LowerConv(SourceNode& node, const ConvForm& form) {
  const ImageLayout layout(node, form.rank);
  const Value x = layout.ToCore(node.input(0));
  Value filter = EnsureRank(node.input(1), form.rank);
  if (form.depthwise) {
    CheckDepthwise(x, filter);
    filter = GroupedFilter(filter);
  }
  return layout.FromCore(Conv(x, filter, layout.ReadWindow(node, node.Ints("strides"))));
}

Value LowerInputGrad(SourceNode& node, const ConvForm& form) {
  const ImageLayout layout(node, form.rank);
  const Value filter = EnsureRank(node.input(1), form.rank), dy = layout.ToCore(node.input(2));
  Value shape = form.takes_tensor ? ShapeOf(node.input(0)) : node.input(0);
  if (form.rank == 4 && shape.shape() == Shape{2}) {  // Only the height and the width.
    shape =
        Concat({ExpandDims(DimOf(dy, 0), 0), Cast(shape, DType::kInt64), ExpandDims(DimOf(filter, 2), 0)}, 0);
  } else {
    shape = layout.ShapeToCore(shape);
  }
  const Value dx = ConvInputGrad(shape, form.depthwise ? GroupedFilter(filter) : filter, dy,
                                 layout.ReadWindow(node, node.Ints("strides")));
  if (form.depthwise) CheckDepthwise(dx, filter);
  return layout.FromCore(dx);
}

Value LowerFilterGrad(SourceNode& node, const ConvForm& form) {
  const ImageLayout layout(node, form.rank);
  const Value x = layout.ToCore(node.input(0)), dy = layout.ToCore(node.input(2));
  const Value shape = form.takes_tensor ? ShapeOf(node.input(1)) : node.input(1);
  const Window window = layout.ReadWindow(node, node.Ints("strides"));
  if (!form.depthwise) return ConvFilterGrad(x, shape, dy, window);
  const Value dfilter = Reshape(ConvFilterGrad(x, GroupedShape(shape), dy, window), shape);
  CheckDepthwise(x, dfilter);
  return dfilter;
}

// The op "Conv" takes any number of batch axes, and one to three spatial ones.
Value LowerGeneralConv(SourceNode& node) {
  const Value x = node.input(0), filter = node.input(1);
  const int rank = filter.rank();
  const int64_t batch_dims = node.Int("batch_dims"), groups = node.Int("groups");
  Require(rank >= 3 && rank <= 5, "the filter must have rank 3 to 5, but its shape is ", filter.shape());
  Require(batch_dims >= 0 && batch_dims == x.rank() - (rank - 1), "an input of shape ", x.shape(),
          " does not have ", batch_dims, " batch axes for a filter of shape ", filter.shape());
  const ImageLayout layout(node, rank);
  const Window window = layout.ReadWindow(node, node.Ints("strides"));

  Builder& builder = node.builder();
  const Values sizes = Split(ShapeOf(x), 0, 2, IntsConst(builder, {batch_dims, -1}));
  const Value images = layout.ToCore(
      batch_dims == 1 ? x
                      : Reshape(x, Concat({Reduce(ReduceKind::kProd, sizes[0], {0}, true), sizes[1]}, 0)));
  Check(Equal(DimOf(images, -1), DimOf(filter, -2) * IntScalar(builder, groups)),
        Cat("an input of shape ", x.shape(), " does not have ", groups, " groups for a filter of shape ",
            filter.shape()));
  const Value y = layout.FromCore(Conv(images, filter, window));
  if (batch_dims == 1) return y;
  const Value image_shape = Slice(ShapeOf(y), IntsConst(builder, {1}), IntsConst(builder, {-1}));
  return Reshape(y, Concat({sizes[0], image_shape}, 0));
}

Value PadAndConvolve(SourceNode& node, Value x) {
  const Value padded =
      node.builder().Lower("MirrorPad", {x, node.input("paddings")}, {{"mode", node.String("mode")}})[0];
  return Conv(padded, node.input("filter"), ImageLayout(4, false).ReadWindow(node, node.Ints("strides")));
}

Value LowerResizeAndPadConv(SourceNode& node) {
  const Value resized = node.builder().Lower("ResizeBilinear", {node.input(0), node.input("size")},
                                             {{"align_corners", node.Bool("resize_align_corners")}})[0];
  return PadAndConvolve(node, Cast(resized, node.input(0).dtype()));
}

}  // namespace

void AddConvLowerings(Lowerings& ops) {
  const auto lower = [&](std::string_view name, Value (*build)(SourceNode&, const ConvForm&), ConvForm form) {
    ops.Lower(name, [build, form](SourceNode& node) { return build(node, form); });
  };
  lower("Conv2D", LowerConv, {});
  lower("Conv2DBackpropInput", LowerInputGrad, {});
  lower("Conv2DBackpropFilter", LowerFilterGrad, {});
  lower("Conv2DBackpropInputV2", LowerInputGrad, {.takes_tensor = true});
  lower("Conv2DBackpropFilterV2", LowerFilterGrad, {.takes_tensor = true});
  lower("Conv3D", LowerConv, {.rank = 5});
  lower("Conv3DBackpropInput", LowerInputGrad, {.rank = 5, .takes_tensor = true});
  lower("Conv3DBackpropFilter", LowerFilterGrad, {.rank = 5, .takes_tensor = true});
  lower("Conv3DBackpropInputV2", LowerInputGrad, {.rank = 5});
  lower("Conv3DBackpropFilterV2", LowerFilterGrad, {.rank = 5});
  lower("DepthwiseConv2dNative", LowerConv, {.depthwise = true});
  lower("DepthwiseConv2dNativeBackpropInput", LowerInputGrad, {.depthwise = true});
  lower("DepthwiseConv2dNativeBackpropFilter", LowerFilterGrad, {.depthwise = true});
  ops.Lower("Conv", LowerGeneralConv, {.needs = {.ranks = true}});
  ops.Lower("FusedPadConv2D", [](SourceNode& node) { return PadAndConvolve(node, node.input(0)); });
  ops.Lower("FusedResizeAndPadConv2D", LowerResizeAndPadConv, {.widens = true});
}

}  // namespace runnel
