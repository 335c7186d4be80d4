// Batches of matrices that are read where they lie, with transposes folded into their strides.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/shapes.h"
#include "devices/cpu/dense/fusion.h"
#include "devices/cpu/dense/tile.h"

namespace runnel::cpu::dense {

// A tensor's axes in another order. An axis of size 1 has stride 0, and so broadcasts.
struct Strided {
  // `order` is a permutation of the axes, or empty for their own order.
  Strided(const Shape& tensor, std::span<const int64_t> order);

  // Where one matrix of a batch of that shape starts. The leading axes must broadcast to it.
  int64_t OffsetOf(const Shape& batch, int64_t index) const;
  // The last two axes.
  Matrix MatrixAt(const float* data) const;
  bool is_row_major() const;
  Shape batch() const { return SubShape(shape, 0, shape.rank() - 2); }

  Shape shape;
  Dims strides;
};

// The "perm" of a Transpose with no negative axes, or nothing when it does not fit the rank.
std::optional<std::vector<int64_t>> PermutationOf(const Fusion& fusion, int transpose);

// An input of a product, with the Transposes before it.
class Operand {
 public:
  // `transposed` swaps the last two axes.
  Operand(Fusion& fusion, Edge edge, bool transposed);

  const float* data(std::span<const Tensor> inputs) const { return inputs[input_].data<float>(); }
  // Nothing unless it is a batch of matrices with elements.
  std::optional<Strided> Layout(std::span<const Tensor> inputs) const;

 private:
  int input_;
  std::vector<int64_t> order_;
  bool transposed_;
};

// Whether a MatMul transposes that input.
bool Transposes(const Node& product, int input);
// Whether a MatMul is a layer: plain rows times one constant matrix.
bool HasConstantWeights(const Fusion& fusion, int product);
// The size that a MatMul sums over, where it is known.
int64_t DepthOf(const Fusion& fusion, int product);

}  // namespace runnel::cpu::dense
