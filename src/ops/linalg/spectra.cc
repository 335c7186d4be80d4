// The factorisations that are made of Householder reflections and rotations. They share one file because
// they share most of Eigen's code, which is slow to compile.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "core/subnormals.h"
#include "ops/linalg/eigen_views.h"

namespace runnel::linalg {
namespace {

using Complex = std::complex<double>;

absl::Status Converged(Eigen::ComputationInfo info) {
  return info == Eigen::Success ? absl::OkStatus()
                                : Invalid("the decomposition did not converge; the matrix may hold NaN");
}

// Applies reflections one at a time, which spares the compiler Eigen's blocked forms. Leaves r in `a`.
template <class T>
Matrix<T> ReflectToTriangle(Matrix<T>& a, Eigen::Index q_columns) {
  const Eigen::Index rows = a.rows();
  const Eigen::Index steps = std::min(rows, a.cols());
  std::vector<T> taus(steps);
  std::vector<T> scratch(std::max(a.cols(), q_columns));
  for (Eigen::Index k = 0; k < steps; ++k) {
    double beta = 0;
    a.col(k).tail(rows - k).makeHouseholderInPlace(taus[k], beta);
    a(k, k) = beta;
    a.bottomRightCorner(rows - k, a.cols() - k - 1)
        .applyHouseholderOnTheLeft(a.col(k).tail(rows - k - 1), taus[k], scratch.data());
  }
  Matrix<T> q = Matrix<T>::Identity(rows, q_columns);
  for (Eigen::Index k = steps - 1; k >= 0; --k) {
    q.bottomRightCorner(rows - k, q_columns - k)
        .applyHouseholderOnTheLeft(a.col(k).tail(rows - k - 1), Eigen::numext::conj(taus[k]), scratch.data());
    a.col(k).tail(rows - k - 1).setZero();
  }
  return q;
}

// By Bjorck and Hammarling's recurrence.
Matrix<Complex> TriangularRoot(const Matrix<Complex>& t) {
  Matrix<Complex> root = Matrix<Complex>::Zero(t.rows(), t.cols());
  for (Eigen::Index j = 0; j < t.cols(); ++j) {
    root(j, j) = std::sqrt(t(j, j));
    for (Eigen::Index i = j - 1; i >= 0; --i) {
      Complex rest = t(i, j);
      for (Eigen::Index k = i + 1; k < j; ++k) rest -= root(i, k) * root(k, j);
      root(i, j) = rest == 0.0 ? rest : rest / (root(i, i) + root(j, j));
    }
  }
  return root;
}

// Roots bring the matrix so near the identity that a short series gives its logarithm.
Matrix<Complex> TriangularLogarithm(const Matrix<Complex>& t) {
  constexpr int kMostRoots = 64;
  constexpr int kTerms = 16;
  const Matrix<Complex> identity = Matrix<Complex>::Identity(t.rows(), t.cols());
  Matrix<Complex> root = t;
  int roots = 0;
  for (; roots < kMostRoots && (root - identity).norm() > 0.1; ++roots) root = TriangularRoot(root);
  const Matrix<Complex> gap = identity - root;
  Matrix<Complex> power = gap;
  Matrix<Complex> sum = gap;
  for (int n = 2; n <= kTerms; ++n) {
    power = power * gap;
    sum += power / n;
  }
  sum *= -std::ldexp(1.0, roots);
  for (Eigen::Index i = 0; i < t.rows(); ++i) sum(i, i) = std::log(t(i, i));
  return sum;
}

absl::Status ApplyThroughSchur(Matrix<Complex> (*function)(const Matrix<Complex>&), Given given,
                               Results results) {
  const Eigen::ComplexSchur<Matrix<Complex>> schur(Load<Complex>(given[0]));
  if (schur.info() != Eigen::Success) {
    FillWithNan<Complex>(results);
  } else {
    const Matrix<Complex> left = schur.matrixU() * function(schur.matrixT());
    Store<Complex>(left * Matrix<Complex>(schur.matrixU().adjoint()), results[0]);
  }
  return absl::OkStatus();
}

template <class Solver>
absl::Status Decompose(const typename Solver::MatrixType& a, Results results) {
  const KeepSubnormals gradual;
  const Solver solver(a, results.size() > 1);
  RETURN_IF_ERROR(Converged(solver.info()));
  std::copy_n(solver.eigenvalues().data(), results[0].size(), results[0].mutable_data<Complex>());
  if (results.size() > 1) Store<Complex>(solver.eigenvectors(), results[1]);
  return absl::OkStatus();
}

}  // namespace

absl::Status Qr(Given given, Results results) {
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    Matrix<T> a = Load<T>(given[0]);
    Store(ReflectToTriangle(a, results[0].dim(1)), results[0]);
    Store<T>(a.topRows(results[1].dim(0)), results[1]);
  });
}

absl::Status HermitianEigen(Given given, Results results) {
  const KeepSubnormals gradual;
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    const bool vectors = results.size() > 1;
    const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(
        Load<T>(given[0]), vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    std::copy_n(solver.eigenvalues().data(), results[0].size(), results[0].mutable_data<T>());
    if (vectors) Store(solver.eigenvectors(), results[1]);
    return Converged(solver.info());
  });
}

absl::Status Svd(Given given, Results results) {
  const KeepSubnormals gradual;
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    // Divide and conquer is far faster on large matrices, which are seldom complex.
    using Solver = std::conditional_t<kIsComplex<T>, Eigen::JacobiSVD<Matrix<T>>, Eigen::BDCSVD<Matrix<T>>>;
    const Matrix<T> a = Load<T>(given[0]);
    if (!a.allFinite()) return FillWithNan<T>(results);
    const bool vectors = results.size() > 1;
    const bool full = vectors && results[1].dim(1) == a.rows() && results[2].dim(1) == a.cols();
    const unsigned options =
        full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
    const Solver solver(a, vectors ? options : 0);
    if (solver.info() != Eigen::Success) return FillWithNan<T>(results);
    std::copy_n(solver.singularValues().data(), results[0].size(), results[0].mutable_data<T>());
    if (!vectors) return;
    Store(solver.matrixU(), results[1]);
    Store(solver.matrixV(), results[2]);
  });
}

absl::Status Schur(Given given, Results results) {
  const KeepSubnormals gradual;
  return Dispatch<kPrecise>(given[0].dtype(), [&]<class T>() {
    using Solver =
        std::conditional_t<kIsComplex<T>, Eigen::ComplexSchur<Matrix<T>>, Eigen::RealSchur<Matrix<T>>>;
    const Solver solver(Load<T>(given[0]));
    Store(solver.matrixT(), results[0]);
    Store(solver.matrixU(), results[1]);
    return Converged(solver.info());
  });
}

absl::Status GeneralEigen(Given given, Results results) {
  return Decompose<Eigen::ComplexEigenSolver<Matrix<Complex>>>(Load<Complex>(given[0]), results);
}

absl::Status RealEigen(Given given, Results results) {
  return Decompose<Eigen::EigenSolver<Matrix<double>>>(Load<Complex>(given[0]).real(), results);
}

absl::Status SquareRoot(Given given, Results results) {
  return ApplyThroughSchur(TriangularRoot, given, results);
}
absl::Status Logarithm(Given given, Results results) {
  return ApplyThroughSchur(TriangularLogarithm, given, results);
}

}  // namespace runnel::linalg
