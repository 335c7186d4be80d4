// Matrix products.
#include <array>

#include "ops/math/map_elements.h"
#include "ops/math/math_ops.h"
#include "ops/math/matrices.h"

namespace runnel {
namespace {

// One block of a product: c[rows, columns] = a[rows, depth] * b[depth, columns]. Strides count elements.
struct Block {
  const std::byte* a;
  const std::byte* b;
  std::byte* c;
  int64_t rows, columns, depth;
  int64_t a_row_stride, a_depth_stride, b_depth_stride, b_column_stride, c_row_stride;
};

constexpr int kTileRows = 4;
constexpr int64_t kPanelDepth = 256;
template <class T>
constexpr int kTileColumns = 2 * kVectorBytes / sizeof(T);

template <class T>
T MultiplyAdd(T sum, T a, T b) {
  if constexpr (kIsComplex<T>) {
    return sum + T(a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real());
  } else {
    return static_cast<T>(Wrapping(sum) + Wrapping(a) * Wrapping(b));
  }
}

// Sums kRows rows of a against a packed panel of b in registers, and adds the result to c.
template <class T, int kRows>
void MultiplyTile(const Block& block, const T* a, const T* panel, int64_t depth, T* c, int64_t columns) {
  constexpr int kColumns = kTileColumns<T>;
  T sums[kRows][kColumns] = {};
  for (int64_t k = 0; k < depth; ++k, panel += kColumns) {
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const T factor = a[i * block.a_row_stride + k * block.a_depth_stride];
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) sums[i][j] = MultiplyAdd(sums[i][j], factor, panel[j]);
    }
  }
  for (int i = 0; i < kRows; ++i, c += block.c_row_stride) {
    for (int64_t j = 0; j < columns; ++j) c[j] += sums[i][j];
  }
}

template <class T>
void MultiplyBlock(const Block& block) {
  constexpr int kColumns = kTileColumns<T>;
  std::array<T, kPanelDepth * kColumns> panel;
  for (int64_t first = 0; first < block.depth; first += kPanelDepth) {
    const int64_t depth = std::min(kPanelDepth, block.depth - first);
    const T* a = reinterpret_cast<const T*>(block.a) + first * block.a_depth_stride;
    for (int64_t column = 0; column < block.columns; column += kColumns) {
      const int64_t columns = std::min<int64_t>(kColumns, block.columns - column);
      const T* b =
          reinterpret_cast<const T*>(block.b) + first * block.b_depth_stride + column * block.b_column_stride;
      if (columns < kColumns) std::fill_n(panel.begin(), depth * kColumns, T(0));
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < columns; ++j)
          panel[k * kColumns + j] = b[k * block.b_depth_stride + j * block.b_column_stride];
      }
      T* c = reinterpret_cast<T*>(block.c) + column;
      for (int64_t row = 0; row < block.rows;) {
        const bool whole = row + kTileRows <= block.rows;
        (whole ? MultiplyTile<T, kTileRows> : MultiplyTile<T, 1>)(block, a + row * block.a_row_stride,
                                                                  panel.data(), depth,
                                                                  c + row * block.c_row_stride, columns);
        row += whole ? kTileRows : 1;
      }
    }
  }
}

using BlockLoop = void (*)(const Block&);

BlockLoop BlockLoopFor(DType dtype) {
  BlockLoop loop = nullptr;
  OrThrow(Dispatch<kNumeric>(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      loop = MultiplyBlock<std::make_unsigned_t<T>>;
    } else {
      loop = MultiplyBlock<T>;
    }
  }));
  return loop;
}

bool SwapsLastTwoAxes(Value x) {
  if (x.op() != OpId::kTranspose) return false;
  const Axes& perm = x.As<op::Transpose>()->perm;
  const auto rank = static_cast<int64_t>(perm.size());
  for (int64_t i = 0; i < rank; ++i) {
    if (perm[i] != (i < rank - 2 ? i : 2 * rank - 3 - i)) return false;
  }
  return rank >= 2 && x.inputs()[0].rank() == rank;
}

struct MatMulOp {
  static constexpr bool kMakesOwnOutputs = true;
  BlockLoop loop;
  bool transpose_a;
  bool transpose_b;
  DType accumulator;

  static MatMulOp Parse(NodeSpec& node) {
    node.ExpectSame(1, 0);
    const auto& [transpose_a, transpose_b, accumulator] = node.As<op::MatMul>();
    return {BlockLoopFor(node.Expect(0, kNumeric)), transpose_a, transpose_b, accumulator};
  }

  absl::StatusOr<Shape> Infer(const Shape& a, const Shape& b) const {
    ASSIGN_OR_RETURN(const Matrices x, Matrices::Of(a, "a", transpose_a));
    ASSIGN_OR_RETURN(const Matrices y, Matrices::Of(b, "b", transpose_b));
    if (!Compatible(x.columns, y.rows)) {
      return Invalid("inner sizes ", x.columns, " and ", y.rows, " differ; a is ", a, ", b is ", b);
    }
    const absl::StatusOr<Shape> batch = Broadcast(x.batch, y.batch);
    if (!batch.ok()) return Invalid("the leading axes do not broadcast together; a is ", a, ", b is ", b);
    return Concatenate(*batch, {x.rows, y.columns});
  }

  absl::Status Run(Context& context, const Tensor& a, const Tensor& b, Tensor& out) const {
    constexpr int64_t kBlockRows = 128;
    constexpr int64_t kBlockColumns = 64;
    ASSIGN_OR_RETURN(Shape shape, Infer(a.shape(), b.shape()));
    ASSIGN_OR_RETURN(out, context.Zeros(a.dtype(), std::move(shape)));
    if (out.size() == 0 || a.size() == 0) return absl::OkStatus();

    const Shape batch = SubShape(out.shape(), 0, out.rank() - 2);
    const int64_t depth = a.dim(a.rank() - (transpose_a ? 2 : 1));
    const int64_t columns = out.shape().back();
    // Against a single b, the matrices of a are the rows of one.
    const bool one_product = !transpose_a && b.size() == depth * columns;
    const int64_t rows = one_product ? out.size() / columns : out.dim(out.rank() - 2);
    const int64_t row_blocks = CeilDiv(rows, kBlockRows);
    const int64_t column_blocks = CeilDiv(columns, kBlockColumns);
    const int64_t tasks = out.size() / (rows * columns) * row_blocks * column_blocks;
    const auto width = static_cast<int64_t>(ElementSize(a.dtype()));
    const double cost =
        0.1 * static_cast<double>(depth) * static_cast<double>(out.size()) / static_cast<double>(tasks);
    context.ParallelFor(tasks, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end && context.CheckInterrupt().ok(); ++task) {
        const int64_t column = task % column_blocks * kBlockColumns;
        const int64_t row = task / column_blocks % row_blocks * kBlockRows;
        const int64_t item = task / column_blocks / row_blocks;
        Block block = {.rows = std::min(kBlockRows, rows - row),
                       .columns = std::min(kBlockColumns, columns - column),
                       .depth = depth,
                       .a_row_stride = transpose_a ? 1 : depth,
                       .a_depth_stride = transpose_a ? rows : 1,
                       .b_depth_stride = transpose_b ? 1 : columns,
                       .b_column_stride = transpose_b ? depth : 1,
                       .c_row_stride = columns};
        block.a =
            a.data<std::byte>() + (MatrixOffset(a.shape(), batch, item) + row * block.a_row_stride) * width;
        block.b = b.data<std::byte>() +
                  (MatrixOffset(b.shape(), batch, item) + column * block.b_column_stride) * width;
        block.c = out.mutable_data<std::byte>() + ((item * rows + row) * columns + column) * width;
        loop(block);
      }
    });
    return context.CheckInterrupt();
  }

  Values Simplify(const Values& inputs) const {
    const Value a = inputs[0];
    const Value b = inputs[1];
    if (SwapsLastTwoAxes(a))
      return {Apply(op::MatMul{!transpose_a, transpose_b, accumulator}, {a.inputs()[0], b})};
    if (SwapsLastTwoAxes(b))
      return {Apply(op::MatMul{transpose_a, !transpose_b, accumulator}, {a, b.inputs()[0]})};
    return {};
  }

  void Grad(Backward& backward) const {
    const Value a = backward.input(0);
    const Value b = backward.input(1);
    const Value dy = backward.cotangent();
    if (backward.wants(0)) {
      const Value da =
          transpose_a ? MatMul(Conj(b), dy, transpose_b, true) : MatMul(dy, Conj(b), false, !transpose_b);
      backward.Add(0, b.rank() == 2 ? da : SumLike(da, a));
    }
    if (!backward.wants(1)) return;
    // One product over all the rows, rather than one for each matrix of a and a sum.
    const bool merge = b.rank() == 2 && a.rank() > 2 && !transpose_a;
    const Value left = Conj(merge ? MergeLeadingAxes(a) : a);
    const Value right = merge ? MergeLeadingAxes(dy) : dy;
    const Value db =
        transpose_b ? MatMul(right, left, true, transpose_a) : MatMul(left, right, !transpose_a, false);
    backward.Add(1, left.rank() == 2 ? db : SumLike(db, b));
  }

  static Value MergeLeadingAxes(Value x) {
    if (x.shape().back() > 0) return Reshape(x, {-1, x.shape().back()});
    Value rows = DimOf(x, 0);
    for (int axis = 1; axis < x.rank() - 1; ++axis) rows = rows * DimOf(x, axis);
    return Reshape(x, Stack({rows, DimOf(x, -1)}));
  }
};

}  // namespace

void RegisterMatMulOps(OpRegistry& ops) { ops.Core<MatMulOp>(OpId::kMatMul); }

}  // namespace runnel
