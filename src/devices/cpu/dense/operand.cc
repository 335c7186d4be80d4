#include "devices/cpu/dense/operand.h"

#include <algorithm>
#include <utility>

namespace runnel::cpu::dense {

Strided::Strided(const Shape& tensor, std::span<const int64_t> order) : shape(tensor) {
  const Dims own = RowMajorStrides(tensor);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int from = order.empty() ? axis : static_cast<int>(order[axis]);
    shape[axis] = tensor[from];
    strides.push_back(tensor[from] == 1 ? 0 : own[from]);
  }
}

int64_t Strided::OffsetOf(const Shape& batch, int64_t index) const {
  int64_t offset = 0;
  for (int axis = shape.rank() - 3, outer = batch.rank() - 1; axis >= 0 && index > 0; --axis, --outer) {
    offset += index % batch[outer] * strides[axis];
    index /= batch[outer];
  }
  return offset;
}

Matrix Strided::MatrixAt(const float* data) const {
  const int last = shape.rank() - 1;
  return {data, shape[last - 1], shape[last], strides[last - 1], strides[last]};
}

bool Strided::is_row_major() const { return strides == Strided(shape, {}).strides; }

std::optional<std::vector<int64_t>> PermutationOf(const Fusion& fusion, int transpose) {
  const Node& node = fusion.node(transpose);
  std::vector<int64_t> order = *node.attrs.Get<std::vector<int64_t>>("perm");
  const int rank = fusion.shape(node.inputs[0]).rank();
  if (std::ssize(order) != rank) return std::nullopt;
  std::vector<bool> seen(rank);
  for (int64_t& axis : order) {
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank || seen[axis]) return std::nullopt;
    seen[axis] = true;
  }
  return order;
}

Operand::Operand(Fusion& fusion, Edge edge, bool transposed) : transposed_(transposed) {
  while (fusion.IsPrivate(edge, "Transpose")) {
    const std::optional<std::vector<int64_t>> inner = PermutationOf(fusion, edge.node);
    if (!inner || (!order_.empty() && order_.size() != inner->size())) break;
    for (int64_t& axis : order_) axis = (*inner)[axis];
    if (order_.empty()) order_ = *inner;
    fusion.Take(edge.node);
    edge = fusion.node(edge.node).inputs[0];
  }
  input_ = fusion.AddInput(edge);
}

std::optional<Strided> Operand::Layout(std::span<const Tensor> inputs) const {
  const Tensor& tensor = inputs[input_];
  if (tensor.rank() < 2 || tensor.size() == 0) return std::nullopt;
  Strided layout(tensor.shape(), order_);
  if (transposed_) {
    const int last = tensor.rank() - 1;
    std::swap(layout.shape[last - 1], layout.shape[last]);
    std::swap(layout.strides[last - 1], layout.strides[last]);
  }
  return layout;
}

bool Transposes(const Node& product, int input) {
  const bool* transposed = product.attrs.Get<bool>(input == 0 ? "transpose_a" : "transpose_b");
  return transposed != nullptr && *transposed;
}

bool HasConstantWeights(const Fusion& fusion, int product) {
  const Node& node = fusion.node(product);
  const Tensor* weights = fusion.constant(node.inputs[1]);
  if (weights == nullptr || weights->rank() < 2 || weights->size() == 0 || Transposes(node, 0)) return false;
  const int rank = weights->rank();
  return SizeOfAxes(weights->shape(), 0, rank - 2) == 1 &&
         (rank == 2 || rank <= fusion.shape(node.inputs[0]).rank());
}

int64_t DepthOf(const Fusion& fusion, int product) {
  const Node& node = fusion.node(product);
  return DimOrUnknown(fusion.shape(node.inputs[0]), Transposes(node, 0) ? -2 : -1);
}

}  // namespace runnel::cpu::dense
