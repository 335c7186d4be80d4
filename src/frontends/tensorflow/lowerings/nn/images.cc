#include "frontends/tensorflow/lowerings/nn/images.h"

#include <numeric>

#include "core/shapes.h"
#include "ops/math/math_ops.h"

namespace runnel {

void CheckSameSize(Value a, int64_t a_axis, Value b, int64_t b_axis, std::string_view rule) {
  const int64_t size = DimOrUnknown(a.shape(), a_axis);
  if (Known(size) && size == DimOrUnknown(b.shape(), b_axis)) return;
  Check(Equal(DimOf(a, a_axis), DimOf(b, b_axis)),
        Cat(rule, "; the shapes are ", a.shape(), " and ", b.shape()));
}

Value PerChannel(Value vector, Value x, std::string_view name) {
  vector = EnsureRank(vector, 1);
  CheckSameSize(vector, 0, x, -1, Cat(name, " must have one value for each channel of the input"));
  return vector;
}

void RequireDType(Value x, DTypeSet allowed) {
  if (allowed.contains(x.dtype())) return;
  Throw(Invalid("dtype ", x.dtype(), " is not supported; expected ", allowed.ToString()));
}

ImageLayout::ImageLayout(const AttrReader& node, int rank) : rank_(rank), channels_first_(false) {
  if (!node.Has("data_format")) return;
  const int format =
      node.Choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW", "CHANNELS_LAST", "CHANNELS_FIRST"});
  channels_first_ = format % 2 == 1;
}

Axes ImageLayout::OtherAxes() const {
  Axes axes(rank_ - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes ImageLayout::CoreOrder() const {
  Axes order = {0};
  for (int axis = 2; axis < rank_; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

Value ImageLayout::ToCore(Value image) const {
  return channels_first_ ? Transpose(image, CoreOrder()) : EnsureRank(image, rank_);
}

Value ImageLayout::ShapeToCore(Value shape) const {
  if (!channels_first_) return shape;
  return Gather(EnsureShape(shape, {rank_}), IntsConst(shape.builder(), CoreOrder()));
}

Value ImageLayout::FromCore(Value image) const {
  if (!channels_first_) return image;
  Axes order = OtherAxes();
  order.insert(order.begin() + 1, rank_ - 1);
  return Transpose(image, order);
}

std::vector<int64_t> ImageLayout::Spatial(std::span<const int64_t> list, std::string_view name,
                                          int64_t neutral, int each) const {
  const int count = rank_ * each;
  Require(list.size() == count, name, " must have ", count, " entries, but is ", list);
  std::vector<int64_t> spatial;
  for (int i = 0; i < count; ++i) {
    if (i / each != 0 && i / each != channel_axis()) {
      spatial.push_back(list[i]);
    } else if (list[i] != neutral) {
      Throw(Unimplemented(name, " must be ", neutral, " along the batch and the channels, but is ", list));
    }
  }
  return spatial;
}

Window ImageLayout::ReadWindow(const AttrReader& node, std::span<const int64_t> strides) const {
  enum : uint8_t { kValid, kSame, kExplicit };
  const int padding = node.Choice("padding", {"VALID", "SAME", "EXPLICIT"});
  Window window{.strides = Spatial(strides, "strides"), .same = padding == kSame};
  const auto dilations = node.GetOr<std::vector<int64_t>>("dilations", {});
  window.dilations = dilations.empty() ? std::vector<int64_t>(rank_ - 2, 1) : Spatial(dilations, "dilations");
  window.pads = padding == kExplicit ? Spatial(node.Ints("explicit_paddings"), "explicit_paddings", 0, 2)
                                     : std::vector<int64_t>(2 * window.strides.size());
  return window;
}

}  // namespace runnel
