// Factorisations, and functions of matrices.
#include "ops/linalg/factors.h"

#include "ops/linalg/linalg_ops.h"

namespace runnel::linalg {
namespace {

using Shapes = std::vector<Shape>;

// An op from one square matrix to another.
template <class Derived, absl::Status (*kFunction)(Given, Results), DTypeSet kTypes>
struct SquareOp {
  static Derived Parse(NodeSpec& node) {
    node.Expect(0, kTypes);
    return {};
  }

  static absl::StatusOr<Shape> Infer(const Shape& a) {
    RETURN_IF_ERROR(SquareMatrices(a).status());
    return a;
  }

  static absl::Status Run(Context& context, const Tensor& a, Tensor& out) {
    return ForEachMatrix(context, {&a, 1}, {&out, 1}, kFunction);
  }
};

// The lower triangle, with half of the diagonal.
Value LowerHalf(Value a) { return LowerTriangle(a) * (1 - IdentityFor(a) / 2); }

struct CholeskyOp : SquareOp<CholeskyOp, Cholesky, kPrecise> {
  static void Grad(Backward& backward) {
    backward.Add(0, CholeskyGrad(backward.output(), backward.cotangent()));
  }
};

struct LuOp {
  static LuOp Parse(NodeSpec& node) {
    node.Output(node.Expect(0, kPrecise));
    node.Output(DType::kInt64);
    return {};
  }

  static absl::StatusOr<Shapes> Infer(const Shape& a) {
    ASSIGN_OR_RETURN(const Matrices m, SquareMatrices(a));
    return Shapes{a, Concatenate(m.batch, {m.rows})};
  }

  static absl::Status Run(Context& context, const Tensor& a, Outputs outputs) {
    return ForEachMatrix(context, {&a, 1}, outputs, Lu);
  }
};

int64_t ShorterSide(const Matrices& m) {
  return Known(m.rows) && Known(m.columns) ? std::min(m.rows, m.columns) : Shape::kUnknown;
}

// Declares that many outputs of the input's dtype.
void DeclareOutputs(NodeSpec& node, int count, DTypeSet dtypes = kPrecise) {
  for (int i = 0; i < count; ++i) node.Output(node.Expect(0, dtypes));
}

// Vectors past the shorter side are arbitrary, unless there is only one.
constexpr const char* kArbitraryVectors = "there is no gradient for full_matrices of this shape";

struct QrOp {
  bool full;

  static QrOp Parse(NodeSpec& node) {
    DeclareOutputs(node, 2);
    return {node.Bool("full")};
  }

  absl::StatusOr<Shapes> Infer(const Shape& a) const {
    ASSIGN_OR_RETURN(const Matrices m, Matrices::Of(a, "the input"));
    const int64_t inner = full ? m.rows : ShorterSide(m);
    return Shapes{Concatenate(m.batch, {m.rows, inner}), Concatenate(m.batch, {inner, m.columns})};
  }

  static absl::Status Run(Context& context, const Tensor& a, Outputs outputs) {
    return ForEachMatrix(context, {&a, 1}, outputs, Qr);
  }

  // The columns past a square r are q^H times those of the input, and take no part in choosing q.
  void Grad(Backward& backward) const {
    const Value a = backward.input(0);
    const Value q = backward.output(0);
    const Value side = Minimum(DimOf(a, -2), DimOf(a, -1));
    if (full) Check(Equal(DimOf(q, -1), side), kArbitraryVectors);
    const Value sizes = Stack({side, DimOf(a, -1) - side});
    const Value r = Split(backward.output(1), -1, 2, sizes)[0];
    const Values dr = Split(backward.cotangent(1), -1, 2, sizes);
    const Value dq = backward.cotangent(0) + TimesAdjoint(Split(a, -1, 2, sizes)[1], dr[1]);
    const Value half = LowerHalf(TimesAdjoint(r, dr[0]) - AdjointTimes(dq, q));
    const Value da_times_r = dq + MatMul(q, half + Adjoint(half));
    backward.Add(0,
                 Concat({Adjoint(Solve(SolveKind::kUpper, r, Adjoint(da_times_r))), MatMul(q, dr[1])}, -1));
  }
};

// 1 / x, but zero at zero, where it is flat too: a slope of 1e20 there would swamp second derivatives.
Value SoftReciprocal(Value x) {
  const Value zero = ScalarLike(x, 0);
  return Select(Equal(x, zero), zero, x / (x * x + 1e-20));
}
// Element [i, j] is 1 / (values[j] - values[i]), and the diagonal is zero.
Value ReciprocalGaps(Value values) { return SoftReciprocal(ExpandDims(values, -2) - ExpandDims(values, -1)); }
Value Diagonal(Value values) { return values.builder().Lower("MatrixDiag", {values})[0]; }

struct EigenOp {
  bool hermitian;
  bool vectors;
  bool real;

  static EigenOp Parse(NodeSpec& node) {
    const EigenOp op = {node.Bool("hermitian"), node.Bool("vectors"), node.Bool("real")};
    DeclareOutputs(node, op.vectors ? 2 : 1, op.hermitian ? kPrecise : DType::kComplex128);
    return op;
  }

  absl::StatusOr<Shapes> Infer(const Shape& a) const {
    ASSIGN_OR_RETURN(const Matrices m, SquareMatrices(a));
    Shapes shapes = {Concatenate(m.batch, {m.rows})};
    if (vectors) shapes.push_back(a);
    return shapes;
  }

  absl::Status Run(Context& context, const Tensor& a, Outputs outputs) const {
    return ForEachMatrix(context, {&a, 1}, outputs,
                         hermitian ? HermitianEigen
                         : real    ? RealEigen
                                   : GeneralEigen);
  }

  void Grad(Backward& backward) const {
    const Value v = vectors ? backward.output(1) : Eigen(backward.input(0), hermitian, true, real)[1];
    Value middle = Diagonal(backward.cotangent(0));
    if (vectors) {
      Value turns = AdjointTimes(v, backward.cotangent(1));
      // The vectors keep their unit length, which matters only when they are not orthogonal.
      if (!hermitian)
        turns = turns - MatMul(AdjointTimes(v, v), Cast(Real(turns), v.dtype()) * IdentityFor(v));
      middle = middle + Conj(ReciprocalGaps(backward.output(0))) * turns;
    }
    if (!hermitian) return backward.Add(0, Solve(SolveKind::kGeneral, Adjoint(v), TimesAdjoint(middle, v)));
    const Value da = MatMul(v, TimesAdjoint(middle, v));
    backward.Add(0, LowerHalf(da + Adjoint(da)));
  }
};

struct SvdOp {
  bool vectors;
  bool full;

  static SvdOp Parse(NodeSpec& node) {
    DeclareOutputs(node, node.Bool("vectors") ? 3 : 1);
    return {node.Bool("vectors"), node.Bool("full")};
  }

  absl::StatusOr<Shapes> Infer(const Shape& a) const {
    ASSIGN_OR_RETURN(const Matrices m, Matrices::Of(a, "the input"));
    Shapes shapes = {Concatenate(m.batch, {ShorterSide(m)})};
    if (!vectors) return shapes;
    for (const int64_t side : {m.rows, m.columns})
      shapes.push_back(Concatenate(m.batch, {side, full ? side : ShorterSide(m)}));
    return shapes;
  }

  static absl::Status Run(Context& context, const Tensor& a, Outputs outputs) {
    return ForEachMatrix(context, {&a, 1}, outputs, Svd);
  }

  // One side's vectors w: how they turn among themselves, and how they leave their span.
  struct Side {
    Value w;
    Value turns;
    Value departure;
  };

  Side SideGrad(Backward& backward, int output) const {
    Value w = backward.output(output);
    Value dw = backward.cotangent(output);
    Value from_extra;
    if (full) {
      const Value side = DimOf(backward.output(0), -1);
      const Value sizes = Stack({side, DimOf(w, -1) - side});
      if (backward.has_cotangent(output)) Check(LessEqual(DimOf(w, -1), side + 1), kArbitraryVectors);
      const Values parts = Split(w, -1, 2, sizes);
      const Values dparts = Split(dw, -1, 2, sizes);
      w = parts[0];
      dw = dparts[0];
      from_extra = MatMul(parts[1], AdjointTimes(dparts[1], w));
    }
    const Value turns = AdjointTimes(w, dw);
    const Value departure = dw - MatMul(w, turns);
    return {w, turns - Adjoint(turns), full ? departure - from_extra : departure};
  }

  void Grad(Backward& backward) const {
    const Value ds = Diagonal(backward.cotangent(0));
    if (!vectors) {
      const Values factors = SingularFactors(backward.input(0));
      return backward.Add(0, MatMul(factors[1], TimesAdjoint(ds, factors[2])));
    }
    const Value s = backward.output(0);
    const Side u = SideGrad(backward, 1);
    const Side v = SideGrad(backward, 2);
    const Value inverse = ExpandDims(SoftReciprocal(s), -2);
    Value middle = ds + ReciprocalGaps(s * s) * (u.turns * ExpandDims(s, -2) + ExpandDims(s, -1) * v.turns);
    // A pair of complex vectors shares a phase.
    if (kComplex.contains(s.dtype())) middle = middle - IdentityFor(middle) * v.turns * inverse / 2;
    backward.Add(0, TimesAdjoint(MatMul(u.w, middle) + u.departure * inverse, v.w) +
                        TimesAdjoint(u.w * inverse, v.departure));
  }
};

// d root(a) solves root(a) x + x root(a) = da. The root of a block matrix holds that x in its corner.
Value SquareRootGrad(Value a, Value droot) {
  const Value adjoint = Adjoint(a);
  const Value blocks = Concat({Concat({adjoint, droot}, -1), Concat({ZerosLike(a), adjoint}, -1)}, -2);
  return Split(Split(ApplyHost("MatrixRoot", {blocks}), -2, 2)[0], -1, 2)[1];
}

struct MatrixRootOp : SquareOp<MatrixRootOp, SquareRoot, DType::kComplex128> {
  static void Grad(Backward& backward) {
    backward.Add(0, SquareRootGrad(backward.input(0), backward.cotangent()));
  }
};

struct SchurOp {
  static SchurOp Parse(NodeSpec& node) {
    DeclareOutputs(node, 2);
    return {};
  }
  static absl::StatusOr<Shapes> Infer(const Shape& a) {
    RETURN_IF_ERROR(SquareMatrices(a).status());
    return Shapes{a, a};
  }
  static absl::Status Run(Context& context, const Tensor& a, Outputs outputs) {
    return ForEachMatrix(context, {&a, 1}, outputs, Schur);
  }
};

struct MatrixLogOp : SquareOp<MatrixLogOp, Logarithm, DType::kComplex128> {};

}  // namespace

Value CholeskyFactor(Value a) { return Apply(OpId::kCholesky, {a}); }
Values SingularFactors(Value a) {
  return a.builder().AddHost("Svd", {a}, {{"vectors", true}, {"full", false}});
}

Value CholeskyGrad(Value factor, Value dfactor) {
  const Value inverse = Solve(SolveKind::kLower, factor, IdentityFor(factor));
  const Value half = MatMul(AdjointTimes(inverse, LowerHalf(AdjointTimes(factor, dfactor))), inverse);
  return (half + Adjoint(half)) / 2;
}

Values Eigen(Value a, bool hermitian, bool vectors, bool real) {
  return a.builder().AddHost("Eigen", {a}, {{"hermitian", hermitian}, {"vectors", vectors}, {"real", real}});
}

void RegisterFactorOps(OpRegistry& ops) {
  constexpr OpTraits kSlow = {.slow = true};
  ops.Core<CholeskyOp>(OpId::kCholesky);
  ops.Private<LuOp>("Lu", kSlow);
  ops.Private<QrOp>("Qr", kSlow);
  ops.Private<EigenOp>("Eigen", kSlow);
  ops.Private<SvdOp>("Svd", kSlow);
  ops.Private<SchurOp>("Schur", kSlow);
  ops.Private<MatrixRootOp>("MatrixRoot", kSlow);
  ops.Private<MatrixLogOp>("MatrixLog", kSlow);
}

}  // namespace runnel::linalg
