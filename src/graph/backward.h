#pragma once

#include <functional>

#include "graph/value.h"

namespace runnel {

// What a gradient rule sees of one node: its inputs, its outputs and the outputs' cotangents. The rule builds
// the inputs' cotangents from ops. Every rank is known by then; sizes may not be.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual const Values& inputs() const = 0;
  virtual const Values& outputs() const = 0;
  Value input(int i) const { return inputs()[i]; }
  Value output(int i = 0) const { return outputs()[i]; }

  virtual bool has_cotangent(int output) const = 0;
  // Dense, and zeros where has_cotangent is false.
  virtual Value cotangent(int output) = 0;
  Value cotangent() { return cotangent(0); }

  // Whether anything uses this input's cotangent. One that is not wanted may be added all the same.
  virtual bool wants(int input) const = 0;
  // Adds to an input's cotangent, which has its dtype and shape. An input that gets nothing has zeros.
  virtual void Add(int input, Value cotangent) = 0;
  // The same for a cotangent that is zero except that rows[i] adds to row indices[i]; `indices` is a vector.
  virtual void AddRows(int input, Value indices, Value rows) = 0;
};

// It outlives the graph being built, so it must not capture a Value.
using GradientRule = std::function<void(Backward&)>;

}  // namespace runnel
