// LU and Cholesky factors, and the solves that they lead to.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "ops/linalg/eigen_views.h"

namespace runnel::linalg {
namespace {

template <class T>
absl::Status RequireInvertible(const Eigen::PartialPivLU<Matrix<T>>& lu) {
  for (Eigen::Index i = 0; i < lu.rows(); ++i) {
    const double pivot = std::abs(lu.matrixLU()(i, i));
    // As in TensorFlow, NaN is an error in the first pivot, and a result in any other.
    if (pivot == 0 || (i == 0 && std::isnan(pivot))) return Invalid("the matrix is not invertible");
  }
  return absl::OkStatus();
}

template <Eigen::UpLoType kTriangle>
absl::Status SolveTriangular(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const Matrix<T> a = Load<T>(given[0]);
    Matrix<T> x = Load<T>(given[1]);
    a.template triangularView<kTriangle>().solveInPlace(x);
    Store(x, results[0]);
  });
}

}  // namespace

absl::Status SolveLower(Given given, Results results) {
  return SolveTriangular<Eigen::Lower>(given, results);
}
absl::Status SolveUpper(Given given, Results results) {
  return SolveTriangular<Eigen::Upper>(given, results);
}

absl::Status SolveGeneral(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const Eigen::PartialPivLU<Matrix<T>> lu(Load<T>(given[0]));
    Store<T>(lu.solve(Load<T>(given[1])), results[0]);
    return RequireInvertible(lu);
  });
}

absl::Status Cholesky(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const Eigen::LLT<Matrix<T>> factors(Load<T>(given[0]));
    Matrix<T> lower = factors.matrixL();
    if (factors.info() != Eigen::Success) {
      lower.template triangularView<Eigen::Lower>().fill(T(std::numeric_limits<double>::quiet_NaN()));
    }
    Store(lower, results[0]);
  });
}

absl::Status Lu(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const Eigen::PartialPivLU<Matrix<T>> lu(Load<T>(given[0]));
    Store(lu.matrixLU(), results[0]);
    for (Eigen::Index i = 0; i < lu.rows(); ++i)
      results[1].mutable_data<int64_t>()[lu.permutationP().indices()[i]] = i;
    return RequireInvertible(lu);
  });
}

absl::Status LogDeterminant(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const Eigen::PartialPivLU<Matrix<T>> lu(Load<T>(given[0]));
    T sign = static_cast<double>(lu.permutationP().determinant());
    double logarithm = 0;
    for (Eigen::Index i = 0; i < lu.rows(); ++i) {
      const T pivot = lu.matrixLU()(i, i);
      sign *= pivot / std::abs(pivot);
      logarithm += std::log(std::abs(pivot));
    }
    *results[0].mutable_data<T>() = std::isinf(logarithm) ? T(0) : sign;
    *results[1].mutable_data<T>() = logarithm;
  });
}

}  // namespace runnel::linalg
