// StableHLO spells out every broadcast, and each reshape and transpose that keeps an axis of size 1. An Array
// only notes them. Nodes are added when an op needs the elements in a certain order, so the graph comes out
// as TensorFlow would have written it, and the same passes recognise its layers.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "frontends/stablehlo/size.h"

namespace runnel::stablehlo {

// In place of an axis: in a layout, an axis of size 1 that stands for none of the array's.
inline constexpr int64_t kNoAxis = -1;

// A layout says which of an array's axes each axis of a Value holds. Methods throw.
class Array {
 public:
  Array() = default;
  explicit Array(Value value);  // Its rank must be known.
  Array(Value value, const Sizes& sizes);
  // The array is constant along each axis that `layout` leaves out.
  Array(Value stored, const Axes& layout, Sizes sizes);

  Builder& builder() const { return stored_.builder(); }
  DType dtype() const { return stored_.dtype(); }
  int rank() const { return static_cast<int>(sizes_.size()); }
  const Sizes& sizes() const { return sizes_; }
  const Size& size(int64_t axis) const { return sizes_[axis]; }
  Sizes SizesOf(const Axes& axes) const;  // 1 for kNoAxis.

  Value stored() const { return stored_; }
  // It names no axis that is known to have size 1.
  const Axes& layout() const { return layout_; }
  // Where an axis is stored, or kNoAxis.
  int64_t PositionOf(int64_t axis) const;
  // An order of all the axes in which Dense copies nothing, if there is one.
  Axes CheapOrder() const;

  // The elements in that layout, which may leave out axes of size 1; or in their own order.
  Value Dense(const Axes& layout) const;
  Value Dense() const;
  // The same, but left for NumPy's rule to broadcast.
  Value Broadcastable(const Axes& layout) const;
  // An equal array that stores every element.
  Array Materialized() const;

  // Axis i of the result is axis perm[i].
  Array Transposed(const Axes& perm) const;
  // Axis i becomes axes[i] of an array of those sizes.
  Array Broadcasted(const Axes& axes, const Sizes& sizes) const;
  Array Reshaped(const Sizes& sizes) const;

 private:
  Value Arranged(const Axes& layout, bool keeps_rank) const;

  Value stored_;
  Axes layout_;
  Sizes sizes_;
};

using Arrays = std::vector<Array>;

// Applies a function of broadcasting Values. The arrays have the same sizes, or are scalars.
Array Elementwise(const Arrays& arrays, FunctionRef<Value(const Values&)> function);
Array Filled(Value scalar, const Sizes& sizes);
// Each element's position along an axis.
Array Positions(Builder& builder, DType dtype, const Sizes& sizes, int64_t axis);
// Reshape, with a constant shape wherever that is possible.
Value WithSizes(Value x, const Sizes& sizes);

// ---- Lists of axes.

Axes AllAxes(int64_t rank);
Axes OtherAxes(int64_t rank, const Axes& axes);
Axes Chain(Axes first, const Axes& second, const Axes& third = {});
// The position of `axis` among `axes`, or kNoAxis.
int64_t IndexIn(const Axes& axes, int64_t axis);
// These throw. Axes must be distinct, and in [0, rank).
void RequireAxes(const Axes& axes, int64_t rank, std::string_view what);
void RequireLength(size_t length, int64_t expected, std::string_view what);
void RequireSameSizes(const Sizes& a, const Sizes& b);

}  // namespace runnel::stablehlo
