// StableHLO's two ops of linear algebra, and the LAPACK routines that JAX calls on the CPU. They compute in
// double precision. A routine's last result is usually LAPACK's `info`, which is 0 unless it failed.
#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/elimination.h"
#include "frontends/stablehlo/site.h"
#include "ops/array/rules.h"
#include "ops/linalg/factors.h"
#include "ops/linalg/linalg_ops.h"

namespace runnel::stablehlo {
namespace {

using linalg::Adjoint;

Value Precise(const Site& site, size_t operand, int least_rank = 2) {
  const Array& x = site.operand(operand);
  Require(kDifferentiable.contains(x.dtype()) && x.rank() >= least_rank, "operand ", operand,
          " must be floating-point or complex, and of rank ", least_rank, " or more");
  return Cast(x.Dense(), kComplex.contains(x.dtype()) ? DType::kComplex128 : DType::kFloat64);
}

// LAPACK's options are letters.
bool Says(const Site& site, std::string_view option, char letter) { return site.Int(option) == letter; }

Value Flipped(Value a) { return Conj(Adjoint(a)); }
Value HoldsThroughout(Value condition) { return Reduce(ReduceKind::kMin, condition, {-2, -1}); }
Value AreFinite(Value a) { return HoldsThroughout(IsFinite(Abs(a))); }
Value InfoUnless(Value succeeded) { return Cast(Not(succeeded), DType::kInt32); }
Value NoFailure(Value a) { return Zeros(ShapeOfAxes(a, 0, a.rank() - 2), DType::kInt32); }

// An iteration never converges on NaN. JAX wants `info` to say so, and no error.
Value ZerosUnlessFinite(Value a) {
  return Select(ExpandDims(ExpandDims(AreFinite(a), -1), -1), a, ScalarLike(a, 0));
}

Value DiagonalOf(Value a, int64_t rows_below = 0) {
  const Value positions = Iota(Maximum(DimOf(a, -1) - static_cast<double>(rows_below), 0));
  const Value flat = Reshape(
      a, Concat({ShapeOfAxes(a, 0, a.rank() - 2), ExpandDims(SizeOfAxes(a, a.rank() - 2, a.rank()), 0)}, 0));
  return Gather(flat, (positions + static_cast<double>(rows_below)) * DimOf(a, -1) + positions, a.rank() - 2);
}

Value CholeskyOf(Value a, bool lower) {
  return lower ? linalg::CholeskyFactor(a) : Adjoint(linalg::CholeskyFactor(Adjoint(a)));
}

struct TriangularSystem {
  bool on_left, lower, unit_diagonal, transposed, conjugated;

  Value Solve(Value a, Value b) const {
    if (unit_diagonal) a = Select(Equal(RowsIn(a), ColumnsIn(a)), ScalarLike(a, 1), a);
    if (conjugated) a = Conj(a);
    // x a = b is a^T x^T = b^T.
    const bool flips = transposed == on_left;
    const Value x = linalg::Solve(lower != flips ? SolveKind::kLower : SolveKind::kUpper,
                                  flips ? Flipped(a) : a, on_left ? b : Flipped(b));
    return on_left ? x : Flipped(x);
  }
};

Values LowerTriangularSolve(const Site& site) {
  constexpr int64_t kTranspose = 2, kAdjoint = 3;
  const int64_t form = site.Int("transpose_a");
  const TriangularSystem system = {site.Int("left_side") != 0, site.Int("lower") != 0,
                                   site.Int("unit_diagonal") != 0, form >= kTranspose, form == kAdjoint};
  return {system.Solve(Precise(site, 0), Precise(site, 1))};
}

Values Trsm(const Site& site) {
  const TriangularSystem system = {Says(site, "side", 'L'), Says(site, "uplo", 'L'), Says(site, "diag", 'U'),
                                   !Says(site, "trans_x", 'N'), Says(site, "trans_x", 'C')};
  // Older versions of JAX pass a factor for b.
  const bool has_factor = site.operands().size() > 2 && site.operand(2).dtype() == site.operand(1).dtype();
  return {
      system.Solve(Precise(site, 0), has_factor ? Precise(site, 1) * Precise(site, 2, 0) : Precise(site, 1))};
}

Values Potrf(const Site& site) {
  const Value factor = CholeskyOf(Precise(site, 0), Says(site, "uplo", 'L'));
  return {factor, InfoUnless(HoldsThroughout(Equal(factor, factor)))};
}

Values Getrf(const Site& site) {
  const Value a = Precise(site, 0);
  const Values factors = PivotedLu(a);
  return {factors[0], factors[1] + 1, NoFailure(a)};
}

Values Syevd(const Site& site) {
  const Value given = Says(site, "uplo", 'L') ? Precise(site, 0) : Adjoint(Precise(site, 0));
  const Value a = Select(GreaterEqual(RowsIn(given), ColumnsIn(given)), given, ScalarLike(given, 0));
  const Values parts = linalg::Eigen(ZerosUnlessFinite(a), true, true);
  return {parts[1], parts[0], InfoUnless(AreFinite(a))};
}

Values Gesdd(const Site& site) {
  const Value a = Precise(site, 0);
  const Attrs options = {{"vectors", true},
                         {"full", !Says(site, "mode", 'S') && site.result(2).shape.rank() >= 2}};
  const Values factors = site.builder().AddHost("Svd", {a}, options);
  // The vectors are then not read, and so not computed.
  const Value values = Says(site, "mode", 'N')
                           ? site.builder().AddHost("Svd", {a}, {{"vectors", false}, {"full", false}})[0]
                           : factors[0];
  return {a, values, factors[1], Adjoint(factors[2]), InfoUnless(AreFinite(a))};
}

// A real matrix's eigenvalues come as their two parts.
Values SplitIfReal(Value eigenvalues, Value a) {
  return kComplex.contains(a.dtype()) ? Values{eigenvalues} : Values{Real(eigenvalues), Imag(eigenvalues)};
}

Values Geev(const Site& site) {
  const Value a = Precise(site, 0);
  const Values parts = linalg::Eigen(Cast(ZerosUnlessFinite(a), DType::kComplex128), false, true,
                                     a.dtype() == DType::kFloat64);
  const auto with_unit_columns = [](Value x) {
    return x / Sqrt(Reduce(ReduceKind::kSum, x * Conj(x), {-2}, true));
  };
  const Value left =
      Says(site, "compute_left", 'V') ? with_unit_columns(Adjoint(linalg::Inverse(parts[1]))) : parts[1];
  Values results = SplitIfReal(parts[0], a);
  results.insert(results.end(), {left, parts[1], InfoUnless(AreFinite(a))});
  return results;
}

Values Gees(const Site& site) {
  const Value a = Precise(site, 0), finite = ZerosUnlessFinite(a);
  Values results = site.builder().AddHost("Schur", {finite});
  const Value eigenvalues = kComplex.contains(a.dtype())
                                ? DiagonalOf(results[0])
                                : linalg::Eigen(Cast(finite, DType::kComplex128), false, false, true)[0];
  for (const Value part : SplitIfReal(eigenvalues, a)) results.push_back(part);
  results.insert(results.end(), {NoFailure(a), InfoUnless(AreFinite(a))});
  return results;
}

Values Gehrd(const Site& site) {
  const Value a = Precise(site, 0);
  Require(site.Int("low") == 1 && site.Int("high") == a.shape().back(), "only a whole matrix can be reduced");
  const Values form = Householder(a, 1);
  return {form[0], form[1], NoFailure(a)};
}

// A Hermitian matrix's Hessenberg form is tridiagonal. The upper triangle is the lower one, turned half
// round.
Values Sytrd(const Site& site) {
  const auto turned = [&](Value x, const Axes& axes) {
    return Says(site, "uplo", 'L') ? x : Reverse(x, axes);
  };
  const Value a = turned(Precise(site, 0), {-2, -1}), is_lower = GreaterEqual(RowsIn(a), ColumnsIn(a));
  const Values form = Householder(Select(is_lower, a, Adjoint(a)), 1);
  return {turned(Select(is_lower, form[0], a), {-2, -1}), turned(DiagonalOf(form[0]), {-1}),
          turned(DiagonalOf(form[0], 1), {-1}), turned(form[1], {-1}), NoFailure(a)};
}

// The operands are the diagonals below, on and above, and the right-hand sides.
Values Gtsv(const Site& site) {
  const Value below = Precise(site, 0, 1), on = Precise(site, 1, 1), above = Precise(site, 2, 1),
              b = Precise(site, 3);
  return {below, on, above, linalg::Solve(SolveKind::kTridiagonal, Stack({above, on, below}, -2), b),
          NoFailure(b)};
}

Rule InDeclaredTypes(Values (*lower)(const Site&)) {
  return [lower](const Site& site) {
    Arrays results;
    for (const Value x : lower(site))
      results.emplace_back(Cast(x, site.result(static_cast<int>(results.size())).dtype));
    return results;
  };
}

}  // namespace

void AddLinearAlgebraRules(Rules& rules) {
  rules["cholesky"] = InDeclaredTypes(
      [](const Site& site) { return Values{CholeskyOf(Precise(site, 0), site.Int("lower") != 0)}; });
  rules["triangular_solve"] = InDeclaredTypes(LowerTriangularSolve);

  const auto add = [&](std::string_view real, std::string_view complex, Values (*lower)(const Site&)) {
    for (const char* type : {"s", "d"}) rules[Cat("@lapack_", type, real, "_ffi")] = InDeclaredTypes(lower);
    for (const char* type : {"c", "z"})
      rules[Cat("@lapack_", type, complex, "_ffi")] = InDeclaredTypes(lower);
  };
  add("trsm", "trsm", Trsm);
  add("potrf", "potrf", Potrf);
  add("getrf", "getrf", Getrf);
  add("geqrf", "geqrf", [](const Site& site) { return Householder(Precise(site, 0), 0); });
  add("orgqr", "ungqr",
      [](const Site& site) { return Values{ProductOfReflections(Precise(site, 0), Precise(site, 1, 1))}; });
  add("syevd", "heevd", Syevd);
  add("gesdd", "gesdd", Gesdd);
  add("gesvd", "gesvd", Gesdd);
  add("geev", "geev", Geev);
  add("gees", "gees", Gees);
  add("gehrd", "gehrd", Gehrd);
  add("sytrd", "hetrd", Sytrd);
  add("gtsv", "gtsv", Gtsv);
}

}  // namespace runnel::stablehlo
