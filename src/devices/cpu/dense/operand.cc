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

bool Strided::is_row_major(int64_t words) const {
  const Dims plain = Strided(shape, {}).strides;
  return std::equal(strides.begin(), strides.end(), plain.begin(),
                    [&](int64_t a, int64_t b) { return a == b * words; });
}

Operand Operand::Take(Fusion& fusion, Edge edge, bool transposed) {
  MatrixLayout layout = fusion.TakeTransposes(edge, transposed);
  return {fusion.AddInput(edge), std::move(layout)};
}

std::optional<Strided> Operand::Layout(std::span<const Tensor> inputs) const {
  const Tensor& tensor = inputs[input];
  if (tensor.rank() < 2 || tensor.size() == 0) return std::nullopt;
  Strided layout(tensor.shape(), matrix.order);
  for (int64_t& stride : layout.strides) stride *= WordsIn(tensor.dtype());
  if (matrix.transposed) {
    const int last = tensor.rank() - 1;
    std::swap(layout.shape[last - 1], layout.shape[last]);
    std::swap(layout.strides[last - 1], layout.strides[last]);
  }
  return layout;
}

int64_t DepthOf(const Graph& graph, const Node& product) {
  return DimOrUnknown(graph.type(product.inputs[0]).shape, product.As<op::MatMul>()->transpose_a ? -2 : -1);
}

}  // namespace runnel::cpu::dense
