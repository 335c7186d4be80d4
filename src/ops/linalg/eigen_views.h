// Tensors as Eigen's matrices.
#pragma once

#include <Eigen/Core>
#include <limits>

#include "ops/linalg/decompositions.h"

namespace runnel::linalg {

// Every algorithm is compiled for this one layout.
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
Matrix<T> Load(const Tensor& tensor) {
  return Eigen::Map<const RowMajorMatrix<T>>(tensor.data<T>(), tensor.dim(0), tensor.dim(1));
}

// A vector is stored from a column.
template <class T>
void Store(const Matrix<T>& matrix, Tensor& tensor) {
  Eigen::Map<RowMajorMatrix<T>>(tensor.mutable_data<T>(), matrix.rows(), matrix.cols()) = matrix;
}

template <class T>
void FillWithNan(Results results) {
  for (Tensor& result : results) {
    std::fill_n(result.mutable_data<T>(), result.size(), T(std::numeric_limits<double>::quiet_NaN()));
  }
}

}  // namespace runnel::linalg
