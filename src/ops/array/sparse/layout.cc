// Ops that move a sparse tensor's entries. The kernels work on indices alone, and Gather and ScatterNd move
// the values, which gives each op its gradient.
#include <numeric>

#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

// The indices themselves, checked against the values' shape and the dense shape.
struct SparseIndicesOp {
  bool check_range;

  static SparseIndicesOp Parse(NodeSpec& node) { return {node.Bool("check_range")}; }
  static absl::StatusOr<Shape> Infer(const Shape& indices, const Operand& values_shape, const Shape& shape) {
    ASSIGN_OR_RETURN(const Shape values, ShapeFromSizes(values_shape, "the values' shape"));
    ASSIGN_OR_RETURN(const SparseSizes sizes, MeasureSparse(indices, values, shape));
    return Shape{sizes.entries, sizes.rank};
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& /*context*/, Tensor indices, const Tensor& values_shape, const Tensor& shape,
                   Tensor& out) const {
    out = std::move(indices);
    const Shape values(values_shape.values<int64_t>());
    return check_range ? CheckSparse(out, values, shape)
                       : MeasureSparse(out.shape(), values, shape.shape()).status();
  }
};

struct EnsureOrderedOp {
  static absl::StatusOr<Shape> Infer(const Shape& indices) { return WithRank(indices, 2, "the indices"); }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& /*context*/, Tensor indices, Tensor& out) {
    RETURN_IF_ERROR(Infer(indices.shape()).status());
    out = std::move(indices);
    return CheckOrdered(out);
  }
};

struct SparseOrderOp {
  static absl::StatusOr<Shape> Infer(const Shape& indices) {
    ASSIGN_OR_RETURN(const Shape shape, WithRank(indices, 2, "the indices"));
    return Shape{shape[0]};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& indices, Tensor& out) {
    const std::span<int64_t> order = out.mutable_values<int64_t>();
    std::iota(order.begin(), order.end(), 0);
    const auto precedes = [&](int64_t a, int64_t b) {
      return Precedes(IndexAt(indices, a), IndexAt(indices, b));
    };
    if (!std::is_sorted(order.begin(), order.end(), precedes))
      std::stable_sort(order.begin(), order.end(), precedes);
    return absl::OkStatus();
  }
};

// Groups entries by row, with a new one at the start of each empty row. `places` says where the old ones go.
struct FillEmptyRowsOp {
  static FillEmptyRowsOp Parse(NodeSpec& node) {
    for (const DType dtype : {DType::kInt64, DType::kBool, DType::kInt64}) node.Output(dtype);
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& indices, const Operand& row_count) {
    ASSIGN_OR_RETURN(const Shape matrix, WithRank(indices, 2, "the indices"));
    if (matrix[1] == 0) return Invalid("a sparse scalar has no rows");
    ASSIGN_OR_RETURN(const Shape rows, ShapeFromSizes(row_count, "the dense shape"));
    return std::vector<Shape>{{Shape::kUnknown, matrix[1]}, rows, {matrix[0]}};
  }
  static absl::Status Run(Context& context, const Tensor& indices, const Tensor& /*row_count*/,
                          Tensor& filled, Tensor& empty, Tensor& places) {
    const int64_t rows = empty.size();
    const int64_t rank = indices.dim(1);
    ASSIGN_OR_RETURN(Tensor scratch, context.Zeros(DType::kInt64, {rows}));
    auto* next = scratch.mutable_data<int64_t>();
    for (int64_t entry = 0; entry < places.size(); ++entry) {
      const int64_t row = IndexAt(indices, entry)[0];
      if (row < 0 || row >= rows)
        return Invalid("row ", row, " of entry ", entry, " is not in [0, ", rows, ")");
      ++next[row];
    }
    int64_t total = 0;
    for (int64_t row = 0; row < rows; ++row) {
      empty.mutable_data<bool>()[row] = next[row] == 0;
      total += std::max<int64_t>(std::exchange(next[row], total), 1);
    }
    ASSIGN_OR_RETURN(filled, context.Zeros(DType::kInt64, {total, rank}));
    auto* out = filled.mutable_data<int64_t>();
    for (int64_t row = 0; row < rows; ++row) out[next[row] * rank] = row;
    for (int64_t entry = 0; entry < places.size(); ++entry) {
      const Index index = IndexAt(indices, entry);
      const int64_t place = next[index[0]]++;
      places.mutable_data<int64_t>()[entry] = place;
      std::copy(index.begin(), index.end(), out + place * rank);
    }
    return absl::OkStatus();
  }
};

struct SparseReshape {
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& indices, const Shape& shape,
                                                  const Shape& sizes) {
    ASSIGN_OR_RETURN(const SparseSizes measured, MeasureSparse(indices, Shape::UnknownRank(), shape));
    ASSIGN_OR_RETURN(const int rank, AxisCount(sizes, "the new shape"));
    return std::vector<Shape>{{measured.entries, rank}, {rank}};
  }
  static absl::StatusOr<Shape> Resolve(const Shape& from, Index sizes) {
    Shape to(sizes);
    const auto free_count = std::count(sizes.begin(), sizes.end(), -1);
    if (free_count > 1 || std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < -1; })) {
      return Invalid("only one size may be negative, and it must be -1, but the new shape is ", sizes);
    }
    const int64_t count = from.num_elements();
    if (count == std::numeric_limits<int64_t>::max())
      return Invalid("shape ", from, " has too many elements");
    if (free_count == 1) {
      const auto axis = static_cast<int>(std::find(sizes.begin(), sizes.end(), -1) - sizes.begin());
      const int64_t others = WithSize(to, axis, 1).num_elements();
      if (others > 0) to[axis] = count / others;
    }
    if (to.num_elements() == count) return to;
    return Invalid("cannot reshape the ", count, " elements of shape ", from, " to ", sizes);
  }
  static absl::Status Run(Context& /*context*/, const Tensor& indices, const Tensor& shape,
                          const Tensor& sizes, Tensor& new_indices, Tensor& new_shape) {
    ASSIGN_OR_RETURN(const Shape from, ShapeFromSizes(shape, "the dense shape"));
    ASSIGN_OR_RETURN(const Shape to, Resolve(from, sizes.values<int64_t>()));
    std::copy(to.begin(), to.end(), new_shape.mutable_data<int64_t>());
    if (new_indices.size() == 0) return absl::OkStatus();
    if (from == to) {
      new_indices = indices;
      return absl::OkStatus();
    }
    if (from.num_elements() == 0) return Invalid("a sparse tensor of shape ", from, " cannot have entries");
    const Dims from_strides = RowMajorStrides(from);
    const Dims to_strides = RowMajorStrides(to);
    auto* out = new_indices.mutable_data<int64_t>();
    for (int64_t entry = 0; entry < indices.dim(0); ++entry) {
      // Unsigned, so that an index out of range wraps around harmlessly.
      uint64_t position = 0;
      const Index index = IndexAt(indices, entry);
      for (int i = 0; i < from.rank(); ++i) position += static_cast<uint64_t>(index[i]) * from_strides[i];
      for (const int64_t stride : to_strides) {
        *out++ = static_cast<int64_t>(position / stride);
        position %= stride;
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSparseLayoutOps(OpRegistry& ops) {
  ops.Private<SparseIndicesOp>("SparseIndices");
  ops.Private<EnsureOrderedOp>("EnsureOrdered");
  ops.Private<SparseOrderOp>("SparseOrder");
  ops.Private<FillEmptyRowsOp>("FillEmptyRows");
  ops.Host<SparseReshape>("SparseReshape");
}

}  // namespace runnel
