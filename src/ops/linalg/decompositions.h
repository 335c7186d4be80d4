// Factorisations of single matrices, by Eigen. Only the files behind this header include it.
//
// Tensors are float64 or complex128, and the outputs arrive with their shapes. No input is empty.
#pragma once

#include <cstdint>
#include <span>

#include "core/dtypes.h"
#include "runnel/tensor.h"

namespace runnel::linalg {

inline constexpr DTypeSet kPrecise = DType::kFloat64 | DType::kComplex128;

using Given = std::span<const Tensor>;
using Results = std::span<Tensor>;

// (a, b) -> x with a x = b. The last two read only that triangle of a.
absl::Status SolveGeneral(Given given, Results results);
absl::Status SolveLower(Given given, Results results);
absl::Status SolveUpper(Given given, Results results);

// a -> lower factor, from a's lower triangle; NaN unless a is positive definite.
absl::Status Cholesky(Given given, Results results);
// a -> (both factors in one matrix, the int64 order of the rows).
absl::Status Lu(Given given, Results results);
// a -> (sign, logarithm of the determinant's magnitude).
absl::Status LogDeterminant(Given given, Results results);
// a -> (q, r).
absl::Status Qr(Given given, Results results);

// a -> (ascending values[, vectors]), from a's lower triangle.
absl::Status HermitianEigen(Given given, Results results);
// a -> (descending values[, u, v]).
absl::Status Svd(Given given, Results results);

// a -> (t, u) with a = u t u^H. t is triangular, but for the 2 by 2 blocks of a real matrix's complex
// eigenvalues.
absl::Status Schur(Given given, Results results);
// These take complex128 only. a -> (values[, vectors]), and a -> the principal value of the function.
absl::Status GeneralEigen(Given given, Results results);
// The same where the imaginary parts are zero. As in TensorFlow, the values come in the real Schur form's
// order.
absl::Status RealEigen(Given given, Results results);
absl::Status SquareRoot(Given given, Results results);
absl::Status Logarithm(Given given, Results results);

}  // namespace runnel::linalg
