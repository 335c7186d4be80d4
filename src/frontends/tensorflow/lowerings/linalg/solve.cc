// Lowerings onto the ops of ops/linalg/solve.cc.
#include "ops/linalg/solve.h"

#include <limits>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/linalg/precisely.h"
#include "ops/linalg/linalg_ops.h"
#include "ops/math/math_ops.h"

namespace runnel {

using namespace linalg;  // NOLINT(google-build-using-namespace)

namespace {

Values LowerDeterminant(const SourceNode& node, const Values& inputs) {
  const Values parts = node.builder().AddHost("LogDeterminant", inputs);
  return {parts[0] * Exp(parts[1])};
}

Value Oriented(const SourceNode& node, Value a) { return node.Bool("adjoint") ? Adjoint(a) : a; }

Value TriangularSolve(const SourceNode& node, Value a, Value b) {
  return Solve(node.Bool("lower") != node.Bool("adjoint") ? SolveKind::kLower : SolveKind::kUpper,
               Oriented(node, a), b);
}

Value SameBatch(Value b, Value a) { return EnsureAlike(b, a, {.ignored_axes = 2}); }

Values LowerBandedSolve(const SourceNode& node, const Values& inputs) {
  Builder& builder = node.builder();
  const Value bands = inputs[0];
  const Value reach = Cast(DimOf(bands, -2) - 1, DType::kInt32);
  const Value size = Cast(DimOf(bands, -1), DType::kInt32);
  const Value zero = ScalarLike(reach, 0);
  const Value range = node.Bool("lower") ? Stack({-reach, zero}) : Stack({zero, reach});
  const Value dense = builder.Lower("MatrixDiagV3", {bands, range, size, size, ScalarLike(bands, 0)},
                                    {{"align", "LEFT_RIGHT"}})[0];
  return {TriangularSolve(node, dense, inputs[1])};
}

Values LowerTridiagonalMatMul(const SourceNode& /*node*/, const Values& inputs) {
  const Value x = inputs[3];
  const auto column = [&](int i) {
    return EnsureAlike(Conj(Adjoint(inputs[i])), Reduce(ReduceKind::kSum, x, {-1}, true));
  };
  return {column(0) * Shifted(x, -2, true) + column(1) * x + column(2) * Shifted(x, -2, false)};
}

// (gram + ridge I)^-1 b.
Value SolveRidge(Value gram, Value ridge, Value b) {
  const Value factor = CholeskyFactor(gram + ridge * IdentityFor(gram));
  const Value is_finite = IsFinite(Reduce(ReduceKind::kSum, Abs(gram), {-2, -1}, true));
  Check(Not(And(is_finite, IsNan(Real(factor)))),
        "the matrix is rank deficient or ill-conditioned; set fast=False or a larger l2_regularizer");
  return Solve(SolveKind::kUpper, Adjoint(factor), Solve(SolveKind::kLower, factor, b));
}

// The shortest solution, with the directions that the input's precision cannot resolve left out.
Value SolveBySingularValues(Value a, Value b, DType precision) {
  const double epsilon = RealPartOf(precision) == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                                  : std::numeric_limits<float>::epsilon();
  const Values factors = SingularFactors(a);
  const Value values = Real(factors[0]);
  const Value floor =
      epsilon * Cast(DimOf(values, -1), values.dtype()) * Reduce(ReduceKind::kMax, values, {-1}, true);
  const Value scales = ZeroWhere(LessEqual(values, floor), 1 / factors[0]);
  return MatMul(factors[2], ExpandDims(scales, -1) * AdjointTimes(factors[1], b));
}

Values LowerLeastSquares(const SourceNode& node, const Values& inputs) {
  const Value a = inputs[0];
  const Value b = SameBatch(inputs[1], a);
  const Value ridge = EnsureRank(inputs[2], 0);
  if (!node.Bool("fast")) return {SolveBySingularValues(a, b, node.input(0).dtype())};
  return node.builder().If(
      GreaterEqual(DimOf(a, -2), DimOf(a, -1)),
      [&] { return Values{SolveRidge(AdjointTimes(a, a), ridge, AdjointTimes(a, b))}; },
      [&] { return Values{AdjointTimes(a, SolveRidge(TimesAdjoint(a, a), ridge, b))}; });
}

}  // namespace

void AddSolveLowerings(Lowerings& ops) {
  LowerPrecisely(ops, "MatrixInverse", true, [](const SourceNode& node, const Values& inputs) {
    return Values{Inverse(Oriented(node, inputs[0]))};
  });
  LowerPrecisely(ops, "MatrixSolve", true, [](const SourceNode& node, const Values& inputs) {
    return Values{Solve(SolveKind::kGeneral, Oriented(node, inputs[0]), SameBatch(inputs[1], inputs[0]))};
  });
  LowerPrecisely(ops, "MatrixTriangularSolve", true, [](const SourceNode& node, const Values& inputs) {
    return Values{TriangularSolve(node, inputs[0], inputs[1])};
  });
  LowerPrecisely(ops, "MatrixSolveLs", true, LowerLeastSquares);
  LowerPrecisely(ops, "MatrixDeterminant", true, LowerDeterminant);
  LowerPrecisely(ops, "LogMatrixDeterminant", false, [](const SourceNode& node, const Values& inputs) {
    return node.builder().AddHost("LogDeterminant", inputs);
  });
  LowerPrecisely(ops, "BandedTriangularSolve", false, LowerBandedSolve);
  LowerPrecisely(ops, "TridiagonalMatMul", false, LowerTridiagonalMatMul);
  LowerPrecisely(ops, "TridiagonalSolve", false, [](const SourceNode& /*node*/, const Values& inputs) {
    return Values{Solve(SolveKind::kTridiagonal, inputs[0], SameBatch(inputs[1], inputs[0]))};
  });
}

}  // namespace runnel
