// Batches of matrices that are read where they lie, with transposes folded into their strides.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/shapes.h"
#include "devices/cpu/dense/fusion.h"
#include "devices/cpu/dense/tile.h"

namespace runnel::cpu::dense {

inline int64_t WordsIn(DType dtype) { return dtype == DType::kFloat64 ? 2 : 1; }

// A tensor's axes in another order. An axis of size 1 has stride 0, and so broadcasts.
struct Strided {
  // `order` is a permutation of the axes, or empty for their own order.
  Strided(const Shape& tensor, std::span<const int64_t> order);

  // Where one matrix of a batch of that shape starts. The leading axes must broadcast to it.
  int64_t OffsetOf(const Shape& batch, int64_t index) const;
  // The last two axes.
  Matrix MatrixAt(const float* data) const;
  bool is_row_major(int64_t words) const;
  Shape batch() const { return SubShape(shape, 0, shape.rank() - 2); }

  Shape shape;
  Dims strides;
};

// One of a kernel's inputs, as an operand of a product.
struct Operand {
  // Takes the Transposes before `edge`, and adds what they read as an input.
  static Operand Take(Fusion& fusion, Edge edge, bool transposed);

  const float* data(std::span<const Tensor> inputs) const { return WordsOf(inputs[input]); }
  // Its strides count words. Nothing unless it is a batch of matrices with elements.
  std::optional<Strided> Layout(std::span<const Tensor> inputs) const;

  int input;
  MatrixLayout matrix;
};

// The size that a MatMul sums over, where it is known.
int64_t DepthOf(const Graph& graph, const Node& product);

}  // namespace runnel::cpu::dense
