#include <cmath>

#include "support/graphs.h"

namespace runnel {
namespace {

Tensor Square(const std::vector<double>& values) { return MakeTensor<double>({2, 2}, values); }

TEST(LinalgTest, SmallMatricesHaveTheirKnownAnswers) {
  struct Row {
    const char* op;
    std::vector<Tensor> inputs;
    std::vector<Tensor> expected;  // The first outputs.
  };
  const Tensor a = Square({5, 4, 4, 5});
  const Tensor b = MakeTensor<double>({2, 1}, {13, 14});
  const Tensor x = MakeTensor<double>({2, 1}, {1, 2});
  const Row rows[] = {
      {"MatrixInverse", {Square({1, 2, 3, 4})}, {Square({-2, 1, 1.5, -0.5})}},
      {"MatrixSolve", {a, b}, {x}},
      {"MatrixSolveLs", {a, b, Tensor::Scalar(0.0)}, {x}},
      {"MatrixTriangularSolve", {Square({13, 99, 4, 5}), b}, {x}},
      {"TridiagonalSolve", {MakeTensor<double>({3, 2}, {4, 0, 5, 5, 0, 4}), b}, {x}},
      {"MatrixDeterminant", {a}, {Tensor::Scalar(9.0)}},
      {"LogMatrixDeterminant", {Square({1, 2, 3, 4})}, {Tensor::Scalar(-1.0), Tensor::Scalar(std::log(2.0))}},
      {"Cholesky", {Square({4, 2, 2, 10})}, {Square({2, 0, 1, 3})}},
      {"Lu", {Square({1, 2, 2, 2})}, {Square({2, 2, 0.5, 1}), Tensor::Vector<int32_t>({1, 0})}},
      {"Qr", {Square({3, 0, 4, 5})}, {Square({-0.6, -0.8, -0.8, 0.6}), Square({-5, -4, 0, 3})}},
      {"SelfAdjointEigV2", {a}, {Tensor::Vector<double>({1, 9})}},
      {"Svd", {a}, {Tensor::Vector<double>({9, 1})}},
      {"MatrixSquareRoot", {a}, {Square({2, 1, 1, 2})}},
  };
  for (const Row& row : rows) {
    const auto outputs = RunOp(row.op, row.inputs);
    ASSERT_TRUE(outputs.ok()) << row.op << ": " << outputs.status();
    for (size_t i = 0; i < row.expected.size(); ++i) {
      EXPECT_THAT((*outputs)[i], TensorNear(row.expected[i], 1e-12)) << row.op;
    }
  }
}

TEST(LinalgTest, ASingularMatrixHasNoInverse) {
  EXPECT_THAT(RunOp("MatrixInverse", {Square({1, 2, 2, 4})}).status(),
              IsError(absl::StatusCode::kInvalidArgument, "not invertible"));
}

}  // namespace
}  // namespace runnel
