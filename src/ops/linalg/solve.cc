// Linear systems, inverses and determinants.
#include "ops/linalg/solve.h"

#include <array>
#include <limits>

#include "ops/array/rules.h"
#include "ops/linalg/linalg_ops.h"

namespace runnel::linalg {
namespace {

// Gaussian elimination with row swaps, on the rows {above, main, below} of the three diagonals.
template <class T>
void EliminateTridiagonal(const Tensor& diagonals, const Tensor& b, Tensor& out) {
  const int64_t n = b.dim(0);
  const int64_t width = b.dim(1);
  const T* above = diagonals.data<T>();
  const T* main = above + n;
  const T* below = main + n;
  T* x = out.mutable_data<T>();
  std::copy_n(b.data<T>(), b.size(), x);
  // Each row of the upper factor, from its diagonal on.
  std::vector<std::array<T, 3>> upper(n);
  upper[0] = {main[0], n > 1 ? above[0] : T(0), T(0)};
  for (int64_t i = 1; i < n; ++i) {
    std::array<T, 3> row = {below[i], main[i], i + 1 < n ? above[i] : T(0)};
    if (std::abs(row[0]) > std::abs(upper[i - 1][0])) {
      std::swap(row, upper[i - 1]);
      std::swap_ranges(x + (i - 1) * width, x + i * width, x + i * width);
    }
    const T factor = row[0] / upper[i - 1][0];
    upper[i] = {row[1] - factor * upper[i - 1][1], row[2] - factor * upper[i - 1][2], T(0)};
    for (int64_t j = 0; j < width; ++j) x[i * width + j] -= factor * x[(i - 1) * width + j];
  }
  for (int64_t i = n - 1; i >= 0; --i) {
    if (upper[i][0] == T(0)) {
      std::fill_n(x, out.size(), T(std::numeric_limits<double>::quiet_NaN()));
      return;
    }
    for (int64_t j = 0; j < width; ++j) {
      T& value = x[i * width + j];
      for (int64_t k = 1; k < 3 && i + k < n; ++k) value -= upper[i][k] * x[(i + k) * width + j];
      value /= upper[i][0];
    }
  }
}

absl::Status SolveTridiagonal(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(),
                            [&]<class T>() { EliminateTridiagonal<T>(given[0], given[1], results[0]); });
}

struct SolveOp {
  using enum SolveKind;
  SolveKind kind;

  static SolveOp Parse(NodeSpec& node) {
    node.Expect(0, kPrecise);
    node.ExpectSame(1, 0);
    return {node.As<op::Solve>().kind};
  }

  absl::StatusOr<Shape> Infer(const Shape& a, const Shape& b) const {
    ASSIGN_OR_RETURN(const Matrices left,
                     kind == kTridiagonal ? Matrices::Of(a, "diagonals") : SquareMatrices(a));
    ASSIGN_OR_RETURN(const Matrices right, Matrices::Of(b, "rhs"));
    if (kind == kTridiagonal && !Compatible(left.rows, 3))
      return Invalid("there must be 3 diagonals, but their shape is ", a);
    if (!Compatible(left.columns, right.rows))
      return Invalid("the matrix, ", a, ", and rhs, ", b, ", differ in size");
    ASSIGN_OR_RETURN(const Shape batch, Broadcast(left.batch, right.batch));
    return Concatenate(batch, {MergeDims(left.columns, right.rows), right.columns});
  }

  absl::Status Run(Context& context, const Tensor& a, const Tensor& b, Tensor& x) const {
    constexpr std::array kSolvers = {SolveGeneral, SolveLower, SolveUpper, SolveTridiagonal};
    return ForEachMatrix(context, std::array{a, b}, {&x, 1}, kSolvers[static_cast<int>(kind)]);
  }

  static Values TridiagonalGrad(Value diagonals, Value x, Value dy) {
    const Values rows = Split(Conj(diagonals), -2, 3);
    const Value db =
        Solve(SolveKind::kTridiagonal,
              Concat({Shifted(rows[2], -1, true), rows[1], Shifted(rows[0], -1, false)}, -2), dy);
    Values drows;
    for (const Value neighbours : {Shifted(x, -2, true), x, Shifted(x, -2, false)})
      drows.push_back(Reduce(ReduceKind::kSum, db * Conj(neighbours), {-1}));
    return {-Stack(drows, -2), db};
  }

  Values DenseGrad(Value a, Value x, Value dy) const {
    const Value db = Solve(kind == kGeneral ? SolveKind::kGeneral
                           : kind == kLower ? SolveKind::kUpper
                                            : SolveKind::kLower,
                           Adjoint(a), dy);
    const Value da = -TimesAdjoint(db, x);
    return {kind == kGeneral ? da : kind == kLower ? LowerTriangle(da) : UpperTriangle(da), db};
  }

  void Grad(Backward& backward) const {
    const Value a = backward.input(0);
    const Values cotangents = kind == kTridiagonal
                                  ? TridiagonalGrad(a, backward.output(), backward.cotangent())
                                  : DenseGrad(a, backward.output(), backward.cotangent());
    for (int i = 0; i < 2; ++i) backward.Add(i, SumLike(cotangents[i], backward.input(i)));
  }
};

// The outputs are the sign and the logarithm of the magnitude.
struct LogDeterminantOp {
  static LogDeterminantOp Parse(NodeSpec& node) {
    node.Output(node.Expect(0, kPrecise));
    node.Output(node.dtype(0));
    return {};
  }

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& a) {
    ASSIGN_OR_RETURN(const Matrices matrices, SquareMatrices(a));
    return std::vector<Shape>(2, matrices.batch);
  }

  static absl::Status Run(Context& context, const Tensor& a, Outputs outputs) {
    RETURN_IF_ERROR(ForEachMatrix(context, {&a, 1}, outputs, LogDeterminant));
    if (a.size() == 0) FillElements(ScalarOf(a.dtype(), 1), outputs[0], 0, outputs[0].size());
    return absl::OkStatus();
  }

  static void Grad(Backward& backward) {
    backward.Add(0, AppendAxes(backward.cotangent(1), 2) * Inverse(Adjoint(backward.input(0))));
  }
};

}  // namespace

Value Solve(SolveKind kind, Value a, Value b) { return Apply(op::Solve{kind}, {a, b}); }
Value Inverse(Value a) { return Solve(SolveKind::kGeneral, a, IdentityFor(a)); }

Value Shifted(Value x, int axis, bool earlier) {
  axis += x.rank();
  const Value size = DimOf(x, axis);
  const Value one = Minimum(size, 1);
  const Value zero = ScalarLike(size, 0);
  const Value blank = ZerosLike(SliceAxis(x, axis, zero, one));
  const Value kept = SliceAxis(x, axis, earlier ? one : zero, size - one);
  return Concat(earlier ? Values{kept, blank} : Values{blank, kept}, axis);
}

void RegisterSolveOps(OpRegistry& ops) {
  ops.Core<SolveOp>(OpId::kSolve);
  ops.Private<LogDeterminantOp>("LogDeterminant", {.slow = true});
}

}  // namespace runnel::linalg
