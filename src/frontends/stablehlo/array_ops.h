// StableHLO's ops on whole arrays, built from core ops. TensorFlow's Xla ops use them too. They check their
// arguments, and throw.
#pragma once

#include <vector>

#include "frontends/stablehlo/array.h"
#include "frontends/stablehlo/scalar_function.h"

namespace runnel::stablehlo {

// ---- slices.cc

// The slice must lie within x. No strides means that all are 1.
Array Sliced(const Array& x, const Sizes& starts, const Sizes& sizes, const Sizes& strides = {});
Array SlicedAlong(const Array& x, int64_t axis, const Size& start, const Size& size, const Size& stride = 1);
// The nearest starts at which a slice of those sizes lies within x.
Sizes ClampedStarts(const Array& x, Sizes starts, const Sizes& sizes);
Array Updated(const Array& x, const Array& update, const Sizes& starts);
// An entry for each axis. One that is negative at an edge cuts.
struct Padding {
  Sizes low, high, interior;
};
Array Padded(const Array& x, Value scalar, const Padding& padding);
Array Concatenated(const Arrays& parts, int64_t axis);
Array Reversed(const Array& x, const Axes& axes);
Array Converted(const Array& x, DType dtype);

// ---- products.cc

struct DotAxes {
  Axes lhs_batch, rhs_batch, lhs_contracted, rhs_contracted;
};
// `last` is the result's axis that its user will want stored last, or kNoAxis.
Array DotGeneral(const Array& lhs, const Array& rhs, const DotAxes& axes, DType dtype,
                 int64_t last = kNoAxis);

struct Convolution {
  Axes input, output;  // The batch's axis, the spatial ones, and the features'.
  Axes kernel;         // The spatial axes, the input features' and the output features'.
  Axes strides, input_dilations, kernel_dilations;
  Sizes padding;  // Before and after each spatial axis.
  Axes reversed;  // The spatial axes, counted from 0, along which the window is flipped.
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};
Array Convolved(const Array& x, const Array& kernel, Convolution convolution, DType dtype);

// ---- indexing.cc

// How indices address an operand, for a gather's result or a scatter's updates alike.
struct IndexAxes {
  Axes window;     // The axes of the result that run within a slice.
  Axes collapsed;  // The operand's axes that have none of those.
  Axes operand_batch, indices_batch;
  Axes indexed;  // The operand's axis for each component of an index.
  int64_t index_vector = 0;
};
// Slices are moved to lie within the operand.
Array Gathered(const Array& x, const Array& indices, const IndexAxes& axes, const Sizes& slice_sizes);
// A slice that does not lie within the operands is dropped whole.
Arrays Scattered(const Arrays& operands, const Array& indices, const Arrays& updates, const IndexAxes& axes,
                 const ScalarFunction& combine);

// ---- reductions.cc

Arrays Reduced(const Arrays& inputs, const Arrays& initial, const Axes& axes, const ScalarFunction& combine);

// ---- windows.cc

struct Windows {
  Sizes sizes, strides, input_dilations, dilations;
  Sizes padding;  // Before and after each axis.
};
Arrays ReducedWindows(const Arrays& inputs, const Arrays& initial, const Windows& windows,
                      const ScalarFunction& combine);
Array SelectedAndScattered(const Array& x, const Array& source, const Array& initial, const Windows& windows,
                           const ScalarFunction& select, const ScalarFunction& combine);

// ---- sorting.cc

// Always stable. `less` takes two elements of each input in turn.
Arrays Sorted(const Arrays& inputs, int64_t axis, const ScalarFunction& less);
// The k first along an axis, in the total order, and their int32 positions.
Arrays TopOf(const Array& x, const Size& k, int64_t axis, bool smallest = false);

// ---- random_bits.cc

// Threefry makes two neighbours at a time along one axis: the first of even size, or else the longest.
int64_t PairedAxis(const Sizes& sizes);
// The next state, and the bits. The algorithms are 1 for Threefry, and 2 or XLA's default, 0, for Philox.
Arrays RandomBits(int64_t algorithm, const Array& state, DType dtype, const Sizes& sizes);

}  // namespace runnel::stablehlo
