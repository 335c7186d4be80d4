// Mapping between real numbers and the integer codes that stand for them.
//
// TensorFlow has several formulas for the same mapping, which round differently. A code that is off by one
// grows through a network, so each is kept, with its order of operations and its precision.
#pragma once

#include "frontends/tensorflow/source_node.h"
#include "graph/core_ops.h"

namespace runnel {

Value RoundHalfAway(Value x);
inline Value Clamp(Value x, Value low, Value high) { return Maximum(Minimum(x, high), low); }
inline Value AsFloat(Value x) { return Cast(x, DType::kFloat32); }

// The lowest and highest code of an integer dtype of at most 32 bits.
struct Codes {
  explicit Codes(DType dtype);
  double steps() const { return highest - lowest; }
  double lowest = 0;
  double highest = 0;
};

// The real numbers that the lowest and the highest code stand for.
struct Interval {
  // Inputs `first` and `first` + 1, which hold one number each.
  static Interval OfInputs(const SourceNode& node, int first);
  // The same if `axis` is -1. Otherwise they are vectors along that axis of `x`, shaped to broadcast against
  // it.
  static Interval AlongAxis(Value x, int64_t axis, Value min, Value max);

  // In float32, as TensorFlow converts whole tensors.
  Value Decode(Value codes) const;
  Value Encode(Value x, DType dtype) const;
  // In float64, as TensorFlow converts single numbers. NearestCode is an int64 that may lie outside the
  // dtype.
  Value DecodePrecisely(Value codes) const;
  Value EncodePrecisely(Value x, DType dtype) const;
  Value NearestCode(Value x, DType dtype) const;

  Value min;
  Value max;
};

// The scale that takes one end of the interval to its code, or the largest number if their signs differ.
Value ScaleToReach(double code, Value end);

}  // namespace runnel
