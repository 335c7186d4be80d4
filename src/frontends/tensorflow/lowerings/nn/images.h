// What the lowerings of TensorFlow's network ops share: layouts, window attributes and checks of shapes.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/dtypes.h"
#include "frontends/tensorflow/source_node.h"
#include "graph/core_ops.h"
#include "ops/math/math_ops.h"

namespace runnel {

// These checks cost nothing where the shapes are known, and otherwise fail when the graph runs.
// `rule` says why the two sizes must be equal.
void CheckSameSize(Value a, int64_t a_axis, Value b, int64_t b_axis, std::string_view rule);
// `vector`, checked to have one value for each index of x's last axis.
Value PerChannel(Value vector, Value x, std::string_view name);

void RequireDType(Value x, DTypeSet allowed);

// The order of a TensorFlow op's image axes. Core ops have the channels last.
class ImageLayout {
 public:
  ImageLayout(int rank, bool channels_first) : rank_(rank), channels_first_(channels_first) {}
  // From the attribute "data_format", if the op has it.
  ImageLayout(const AttrReader& node, int rank);

  int rank() const { return rank_; }
  bool channels_first() const { return channels_first_; }
  int channel_axis() const { return channels_first_ ? 1 : rank_ - 1; }
  Axes OtherAxes() const;  // In the core order, all but the channels.

  Value ToCore(Value image) const;
  Value ShapeToCore(Value shape) const;
  Value FromCore(Value image) const;

  // The spatial entries of a list with `each` entries for every axis. The others must equal `neutral`.
  std::vector<int64_t> Spatial(std::span<const int64_t> list, std::string_view name, int64_t neutral = 1,
                               int each = 1) const;
  // From the attributes "padding", and "explicit_paddings" and "dilations" if the op has them.
  Window ReadWindow(const AttrReader& node, std::span<const int64_t> strides) const;

 private:
  Axes CoreOrder() const;

  int rank_;
  bool channels_first_;
};

}  // namespace runnel
