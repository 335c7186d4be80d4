// What the files of the linear algebra family share. Its core ops take float64 and complex128 only, and work
// on batches of matrices.
#pragma once

#include "graph/define.h"
#include "ops/linalg/decompositions.h"
#include "ops/math/math_ops.h"
#include "ops/math/matrices.h"

namespace runnel::linalg {

void RegisterSolveOps(OpRegistry& ops);
void RegisterFactorOps(OpRegistry& ops);

absl::StatusOr<Matrices> SquareMatrices(const Shape& shape);

// Runs `function` on each matrix of the inputs, whose leading axes broadcast to those
// of every output. Where the inputs' matrices are empty, the outputs hold identity matrices or zeros.
absl::Status ForEachMatrix(Context& context, Inputs inputs, Outputs outputs,
                           absl::Status (*function)(Given, Results));

// ---- Building blocks. Ranks must be known.

// x with a x = b.
Value Solve(SolveKind kind, Value a, Value b);
Value Inverse(Value a);
Value CholeskyFactor(Value a);
// The singular values in a's dtype, then u and v.
Values SingularFactors(Value a);

Value Adjoint(Value a);
// a^H b and a b^H.
inline Value AdjointTimes(Value a, Value b) { return MatMul(Conj(a), b, true, false); }
inline Value TimesAdjoint(Value a, Value b) { return MatMul(a, Conj(b), false, true); }
// One matrix of a's dtype, with as many rows and columns as a has columns.
Value IdentityFor(Value a);
// With the diagonal, and zeros elsewhere.
Value LowerTriangle(Value a);
Value UpperTriangle(Value a);

}  // namespace runnel::linalg
