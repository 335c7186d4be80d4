// Cholesky factors and linear systems of float64, with nearly all their arithmetic in the product tiles.
//
// Each works down a row-major matrix a block of rows at a time. One product takes from a block what all the
// rows before it contribute, and then a small product for each row does the same within the block. The tiles
// only add, so what is to be subtracted is stored negated.
#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "core/status.h"
#include "devices/cpu/dense/gemm.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/operand.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

constexpr int64_t kSolverBlock = 32;  // In rows. A smaller matrix is left to the portable kernel.
constexpr int64_t kDoubleWords = 2;
// A pivot that has shrunk to this share may be a zero that was rounded. The result is then made NaN.
constexpr double kLeastPivot = 1e-12;

double At(const Matrix& matrix, int64_t row, int64_t column) {
  return *reinterpret_cast<const double*>(matrix.data + row * matrix.row_stride +
                                          column * matrix.column_stride);
}

// A matrix of zeros at first, whose rows are padded so that the tiles can read whole vectors from any column
// on.
class Workspace {
 public:
  static absl::StatusOr<Workspace> Make(const Context& context, bool is_shared, int64_t rows,
                                        int64_t columns) {
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    constexpr int64_t kLine = 8;
    Workspace space(context, is_shared, columns, ((CeilDiv(columns, kLine) + 1) | 1) * kLine);
    ASSIGN_OR_RETURN(space.storage_, context.Zeros(DType::kFloat64, {rows, space.stride_}));
    return space;
  }

  double* operator[](int64_t row) { return storage_.mutable_data<double>() + row * stride_; }
  Matrix View() const {
    return Matrix{WordsOf(storage_), storage_.dim(0), columns_, stride_}.OfWords(kDoubleWords);
  }

  // From `column` on, adds `factors` times the rows from `source` on to the rows from `target` on.
  absl::Status AddProducts(const Matrix& factors, int64_t source, int64_t target, int64_t column) {
    if (factors.rows == 0 || column == columns_) return absl::OkStatus();
    auto* const out = reinterpret_cast<float*>((*this)[target] + column);
    for (int64_t done = 0; done < factors.columns; done += kBlockDepth) {
      Panels b = Panels::Layout(std::min(kBlockDepth, factors.columns - done), columns_ - column,
                                TilesFor(DType::kFloat64));
      b.data = reinterpret_cast<const float*>((*this)[source + done] + column);
      b.row_stride = stride_ * kDoubleWords;
      const Product product =
          Product::Of(factors.Columns(done, b.depth), b, out, b.row_stride, {.residual = out});
      if (is_shared_ && factors.rows > 1) {
        RETURN_IF_ERROR(Multiply(*context_, product));
      } else {
        Multiply(product);
      }
    }
    return context_->CheckInterrupt();
  }

  // For each of `count` rows in turn, adds the rows before it times its row of `factors`, and then calls
  // `finish`. Rows of a triangle start at their block's first column.
  absl::Status Substitute(const Matrix& factors, int64_t count, bool is_triangle,
                          FunctionRef<void(int64_t row)> finish) {
    for (int64_t first = 0; first < count; first += kSolverBlock) {
      const int64_t end = std::min(first + kSolverBlock, count), column = is_triangle ? first : 0;
      RETURN_IF_ERROR(AddProducts(factors.Rows(first, end - first).Columns(0, first), 0, first, column));
      for (int64_t row = first; row < end; ++row) {
        RETURN_IF_ERROR(AddProducts(factors.Rows(row, 1).Columns(first, row - first), first, row, column));
        finish(row);
      }
    }
    return absl::OkStatus();
  }

  void Divide(int64_t row, int64_t column, double divisor) {
    double* const values = (*this)[row];
    // In pairs, which the compiler vectorises. The padding has room for one more.
    for (int64_t i = column; i < columns_; i += 2) {
      values[i] /= divisor;
      values[i + 1] /= divisor;
    }
  }

 private:
  Workspace(const Context& context, bool is_shared, int64_t columns, int64_t stride)
      : context_(&context), is_shared_(is_shared), columns_(columns), stride_(stride) {}

  const Context* context_;
  bool is_shared_;  // Whether products spread over the threads.
  int64_t columns_, stride_;
  Tensor storage_;
};

// Solves one problem, on several threads or not.
class Solver {
 public:
  Solver(const Context& context, bool is_shared) : context_(context), is_shared_(is_shared) {}

  // It computes the transpose, whose rows are the factor's columns.
  absl::Status Cholesky(const Matrix& a, double* out) const {
    const int64_t n = a.rows;
    ASSIGN_OR_RETURN(Workspace upper, Workspace::Make(context_, is_shared_, n, n));
    ForEachBelowDiagonal(n, [&](int64_t row, int64_t column) { upper[column][row] = -At(a, row, column); });
    RETURN_IF_ERROR(upper.Substitute(upper.View().Transposed(), n, true, [&](int64_t row) {
      const double root = std::sqrt(-upper[row][row]);
      upper.Divide(row, row, -root);
      upper[row][row] = root * root > kLeastPivot * At(a, row, row) ? root : NAN;
    }));
    // Adding zero undoes the negation of a zero.
    ForEachBelowDiagonal(
        n, [&](int64_t row, int64_t column) { out[row * n + column] = upper[column][row] + 0.0; });
    for (int64_t row = 0; row < n; ++row) std::fill(out + row * n + row + 1, out + (row + 1) * n, 0);
    return absl::OkStatus();
  }

  // An upper triangle is a lower one with its rows and columns reversed.
  absl::Status Triangular(const Matrix& a, bool is_lower, const Matrix& b, double* out) const {
    const int64_t n = a.rows, last = n - 1;
    const Matrix lower = is_lower ? a
                                  : Matrix{a.data + last * (a.row_stride + a.column_stride), n, n,
                                           -a.row_stride, -a.column_stride};
    ASSIGN_OR_RETURN(Workspace x, Workspace::Make(context_, is_shared_, n, b.columns));
    for (int64_t row = 0; row < n; ++row) {
      for (int64_t i = 0; i < b.columns; ++i) x[row][i] = At(b, is_lower ? row : last - row, i);
    }
    return x.Substitute(lower, n, false, [&](int64_t row) {
      x.Divide(row, 0, -At(lower, row, row));
      std::transform(x[row], x[row] + b.columns, out + (is_lower ? row : last - row) * b.columns,
                     [](double negated) { return 0.0 - negated; });
    });
  }

  // Gaussian elimination with partial pivoting, on a and b side by side.
  absl::Status General(const Matrix& a, const Matrix& b, double* out) const {
    const int64_t n = a.rows;
    ASSIGN_OR_RETURN(Workspace rows, Workspace::Make(context_, is_shared_, n, n + b.columns));
    for (int64_t row = 0; row < n; ++row) {
      for (int64_t i = 0; i < n; ++i) rows[row][i] = At(a, row, i);
      for (int64_t i = 0; i < b.columns; ++i) rows[row][n + i] = At(b, row, i);
    }
    const Matrix view = rows.View();
    for (int64_t first = 0; first < n; first += kSolverBlock) {
      const int64_t end = std::min(first + kSolverBlock, n);
      EliminateColumns(rows, view, first, end);
      for (int64_t row = first + 1; row < end; ++row)
        RETURN_IF_ERROR(rows.AddProducts(view.Rows(row, 1).Columns(first, row - first), first, row, end));
      if (end < n)
        RETURN_IF_ERROR(
            rows.AddProducts(view.Rows(end, n - end).Columns(first, end - first), first, end, end));
    }
    double least = HUGE_VAL, most = 0;
    for (int64_t row = 0; row < n; ++row) {
      least = std::min(least, std::abs(rows[row][row]));
      most = std::max(most, std::abs(rows[row][row]));
    }
    if (!(least > kLeastPivot * most)) rows[0][0] = NAN;
    return Triangular(view.Columns(0, n), false, view.Columns(n, b.columns), out);
  }

 private:
  // The diagonal too, in squares that keep a transposition within the cache.
  template <class Visit>
  void ForEachBelowDiagonal(int64_t n, Visit visit) const {
    constexpr int64_t kSide = 16;
    const auto strip = [&](int64_t index) {
      const int64_t left = index * kSide;
      for (int64_t row = left; row < n; ++row) {
        for (int64_t column = left; column < std::min(left + kSide, row + 1); ++column) visit(row, column);
      }
    };
    const int threads = is_shared_ ? ThreadsFor(context_, kFlopsPerCopy * static_cast<double>(n * n)) : 1;
    RunTasks(context_, threads, CeilDiv(n, kSide), strip)
        .IgnoreError();  // The caller's last check reports it.
  }

  // Only within those columns, which are left holding the negated multipliers.
  static void EliminateColumns(Workspace& rows, const Matrix& view, int64_t first, int64_t end) {
    for (int64_t column = first; column < end; ++column) {
      int64_t pivot = column;
      for (int64_t row = column + 1; row < view.rows; ++row) {
        if (std::abs(rows[row][column]) > std::abs(rows[pivot][column])) pivot = row;
      }
      if (pivot != column)
        std::swap_ranges(rows[column] + first, rows[column] + view.columns, rows[pivot] + first);
      const double* const above = rows[column];
      for (int64_t row = column + 1; row < view.rows; ++row) {
        double* const values = rows[row];
        const double multiplier = values[column] = -values[column] / above[column];
        for (int64_t i = column + 1; i < end; ++i) values[i] += multiplier * above[i];
      }
    }
  }

  const Context& context_;
  const bool is_shared_;
};

class SolverPath final : public FastPath {
 public:
  // Without a system it is a Cholesky factor, and b is a again.
  SolverPath(std::optional<op::Solve> system, Operand a, Operand b)
      : system_(system), a_(std::move(a)), b_(std::move(b)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const std::optional<Strided> a = a_.Layout(inputs), b = b_.Layout(inputs);
    if (!a || !b) return absl::OkStatus();
    const Matrix left = a->MatrixAt(a_.data(inputs)), right = b->MatrixAt(b_.data(inputs));
    const absl::StatusOr<Shape> batch = Broadcast(a->batch(), b->batch());
    if (left.rows < kSolverBlock || left.columns != left.rows || right.rows != left.rows || !batch.ok())
      return absl::OkStatus();
    ASSIGN_OR_RETURN(Tensor results,
                     context.Allocate(DType::kFloat64, Concatenate(*batch, {right.rows, right.columns})));
    const int64_t count = batch->num_elements(), size = right.rows * right.columns;
    const Solver solver(context, count == 1);
    constexpr double kNanosecondsAProduct = 0.05;
    const double cost = kNanosecondsAProduct * static_cast<double>(left.rows) * static_cast<double>(size);
    RETURN_IF_ERROR(TryParallelFor(context, count, cost, [&](int64_t begin, int64_t end) -> absl::Status {
      for (int64_t i = begin; i < end; ++i) {
        RETURN_IF_ERROR(Solve(solver, left.Moved(a->OffsetOf(*batch, i)), right.Moved(b->OffsetOf(*batch, i)),
                              results.mutable_data<double>() + i * size));
      }
      return context.CheckInterrupt();
    }));
    // The portable kernel says what a singular or indefinite matrix gives.
    const std::span<const double> values = results.values<double>();
    if (std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); }))
      output = std::move(results);
    return absl::OkStatus();
  }

 private:
  absl::Status Solve(const Solver& solver, const Matrix& a, const Matrix& b, double* out) const {
    if (!system_) return solver.Cholesky(a, out);
    if (system_->kind == SolveKind::kGeneral) return solver.General(a, b, out);
    return solver.Triangular(a, system_->kind == SolveKind::kLower, b, out);
  }

  std::optional<op::Solve> system_;
  Operand a_, b_;
};

}  // namespace

void ClaimSolver(Fusion fusion, int id) {
  const Node& node = fusion.node(id);
  const auto* system = node.As<op::Solve>();
  const int64_t rows = DimOrUnknown(fusion.shape(node.inputs[0]), -1);
  if ((system != nullptr && system->kind == SolveKind::kTridiagonal) || (Known(rows) && rows < kSolverBlock))
    return;
  fusion.Take(id);
  fusion.AddLabel(system != nullptr ? "solve" : "cholesky");
  const Operand a = Operand::Take(fusion, node.inputs[0], false);
  const Operand b = system != nullptr ? Operand::Take(fusion, node.inputs[1], false) : a;
  fusion.Commit(
      {id, 0}, std::make_unique<SolverPath>(system != nullptr ? std::optional(*system) : std::nullopt, a, b));
}

}  // namespace runnel::cpu::dense
