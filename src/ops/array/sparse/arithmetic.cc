// Arithmetic on sparse tensors.
#include "ops/array/sparse/arithmetic.h"

#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

template <class T>
void AddScaled(T scale, const T* __restrict from, int64_t count, T* __restrict to) {
  // The compiler vectorises blocks of a fixed size.
  constexpr int64_t kBlock = 8;
  int64_t i = 0;
  for (; std::is_floating_point_v<T> && i + kBlock <= count; i += kBlock) {
    for (int64_t lane = 0; lane < kBlock; ++lane) to[i + lane] += scale * from[i + lane];
  }
  for (; i < count; ++i) {
    if constexpr (std::is_integral_v<T>) {
      to[i] = static_cast<T>(static_cast<uint64_t>(to[i]) + static_cast<uint64_t>(scale) * from[i]);
    } else {
      to[i] += scale * from[i];
    }
  }
}

struct SparseDenseMatMulOp {
  static constexpr DTypeSet kTypes = kFloating | kComplex | DType::kInt32;

  static SparseDenseMatMulOp Parse(NodeSpec& node) {
    node.Expect(0, kTypes);
    node.ExpectSame(0, 3);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& values, const Shape& indices, const Operand& rows,
                                     const Shape& b) {
    RETURN_IF_ERROR(MeasureSparse(indices, values, {2}).status());
    ASSIGN_OR_RETURN(const Shape matrix, WithRank(b, 2, "b"));
    ASSIGN_OR_RETURN(const Shape height, ShapeFromSizes(rows, "the dense shape"));
    return Shape{DimOrUnknown(height, 0), matrix[1]};
  }
  static absl::Status Run(Context& context, const Tensor& values, const Tensor& indices,
                          const Tensor& /*rows*/, const Tensor& b, Tensor& out) {
    RETURN_IF_ERROR(
        CheckSparse(indices, values.shape(), IntVector(DType::kInt64, Dims{out.dim(0), b.dim(0)})));
    std::fill(out.mutable_bytes().begin(), out.mutable_bytes().end(), std::byte{0});
    if (out.size() == 0) return absl::OkStatus();
    const int64_t width = out.dim(1);
    const double cost = 0.3 * static_cast<double>(values.size() * width) / static_cast<double>(out.dim(0));
    return Dispatch<kTypes>(values.dtype(), [&]<class T>() {
      // Each thread owns some rows of the result, so the order of the sums does not depend on the threads.
      context.ParallelFor(out.dim(0), width < 32 ? 0 : cost, [&](int64_t begin, int64_t end) {
        const auto* index = indices.data<int64_t>();
        for (int64_t entry = 0; entry < values.size(); ++entry, index += 2) {
          if (index[0] < begin || index[0] >= end) continue;
          AddScaled(values.data<T>()[entry], b.data<T>() + index[1] * width, width,
                    out.mutable_data<T>() + index[0] * width);
        }
      });
    });
  }
  static void Grad(Backward& backward) {
    const Value indices = backward.input(1);
    const Value b = backward.input(3);
    const Value dy = backward.cotangent();
    if (backward.wants(0)) {
      backward.Add(0, Reduce(ReduceKind::kSum,
                             Gather(dy, ColumnOf(indices, 0)) * Conj(Gather(b, ColumnOf(indices, 1))), {1}));
    }
    backward.Add(3, SparseMatMul(Reverse(indices, {1}), Conj(backward.input(0)), DimOf(b, 0), dy));
  }
};

}  // namespace

Value SparseMatMul(Value indices, Value values, Value rows, Value b) {
  return ApplyHost("SparseDenseMatMul", {values, indices, Flatten(rows), b});
}

void RegisterSparseMathOps(OpRegistry& ops) {
  ops.Private<SparseDenseMatMulOp>("SparseDenseMatMul", {.widens = true});
}

}  // namespace runnel
