#include <cmath>
#include <complex>
#include <numbers>

#include "support/graphs.h"

namespace runnel {
namespace {

using std::numbers::pi;
using Phasor = std::complex<double>;

Tensor Reals(const std::vector<double>& values) { return Tensor::Vector(values); }
Tensor Ints(const std::vector<int32_t>& values) { return Tensor::Vector(values); }

void ExpectOp(const std::string& op, const std::vector<Tensor>& inputs, const Tensor& expected,
              const Attrs& attrs = {}) {
  const auto outputs = RunOp(op, inputs, attrs);
  ASSERT_TRUE(outputs.ok()) << op << ": " << outputs.status();
  EXPECT_THAT(outputs->front(), TensorNear(expected, 1e-6)) << op;
}

TEST(MathTest, ScalarFunctionsHaveTheirKnownValues) {
  struct Row {
    const char* op;
    std::vector<double> inputs;
    double expected;
  };
  const double e = std::numbers::e;
  const Row rows[] = {
      {"Digamma", {1}, -std::numbers::egamma},
      {"Polygamma", {1, 1}, pi * pi / 6},
      {"Zeta", {2, -0.5}, 4 + pi * pi / 2},
      {"Igamma", {1, 1}, 1 - 1 / e},
      {"Igammac", {1, 1}, 1 / e},
      {"Betainc", {2, 1, 0.5}, 0.25},
      {"Ndtri", {0.975}, 1.959963985},
      {"Erfinv", {std::erf(0.3)}, 0.3},
      {"BesselI0", {1}, 1.266065878},
      {"BesselI0e", {1}, 1.266065878 / e},
      {"BesselI1", {1}, 0.565159104},
      {"BesselI1e", {1}, 0.565159104 / e},
      {"BesselJ0", {1}, 0.765197687},
      {"BesselJ1", {1}, 0.440050586},
      {"BesselK0", {1}, 0.421024438},
      {"BesselK0e", {1}, 0.421024438 * e},
      {"BesselK1", {1}, 0.601907230},
      {"BesselK1e", {1}, 0.601907230 * e},
      {"BesselY0", {1}, 0.088256964},
      {"BesselY1", {1}, -0.781212821},
      {"Dawsn", {1}, 0.538079507},
      {"Expint", {1}, 1.895117816},
      {"FresnelCos", {1}, 0.779893400},
      {"FresnelSin", {3}, 0.496312999},
      {"Spence", {2}, -pi * pi / 12},
      {"Xlog1py", {0, -1}, 0},
      {"TruncateMod", {-7, 2}, -1},
      {"Inv", {4}, 0.25},
      {"InvGrad", {2, 3}, -12},
      {"ReciprocalGrad", {2, 3}, -12},
      {"SqrtGrad", {0, 0}, 0},
      {"RsqrtGrad", {2, 3}, -12},
  };
  for (const Row& row : rows) {
    std::vector<Tensor> inputs;
    for (const double input : row.inputs) inputs.push_back(Tensor::Scalar(input));
    ExpectOp(row.op, inputs, Tensor::Scalar(row.expected));
  }
}

TEST(MathTest, VectorOps) {
  const Tensor zero = Tensor::Scalar(0);
  ExpectOp("Cross", {Reals({1, 2, 3}), Reals({4, 5, 6})}, Reals({-3, 6, -3}));
  ExpectOp("EuclideanNorm", {Reals({3, 4}), zero}, Tensor::Scalar(5.0));
  ExpectOp("CumulativeLogsumexp", {Reals({0, 0}), zero}, Reals({0, std::log(2.0)}));
  ExpectOp("PopulationCount", {Ints({-1, 5})}, Tensor::Vector<uint8_t>({32, 2}));
  ExpectOp("HistogramFixedWidth", {Reals({-1, 1.5, 9}), Reals({0, 3}), Tensor::Scalar(3)}, Ints({1, 1, 1}));
  ExpectOp("SparseSegmentMeanGrad", {Reals({6}), Ints({2, 0}), Ints({0, 0}), Tensor::Scalar(3)},
           Reals({3, 0, 3}));
}

TEST(MathTest, FourierTransformsMatchTheDefinitionAtEveryKindOfLength) {
  for (const int length : {1, 8, 31, 37, 60, 74}) {
    std::vector<Phasor> x(length);
    std::vector<Phasor> spectrum(length);
    for (int j = 0; j < length; ++j) {
      x[j] = {std::sin(j * j), std::cos(3 * j)};
      for (int k = 0; k < length; ++k) spectrum[k] += x[j] * std::polar(1.0, -2 * pi * j * k / length);
    }
    ExpectOp("FFT", {Tensor::Vector(x)}, Tensor::Vector(spectrum));
    ExpectOp("IFFT", {Tensor::Vector(spectrum)}, Tensor::Vector(x));
  }
}

TEST(MathTest, FourierTransformsOfManyLinesAreThoseOfEach) {
  for (const DType real : {DType::kFloat32, DType::kFloat64}) {
    const DType complex = real == DType::kFloat32 ? DType::kComplex64 : DType::kComplex128;
    for (const std::string op : {"FFT", "RFFT", "IRFFT"}) {
      for (const int32_t length : {2, 4, 5, 6, 10, 16, 37, 42}) {
        const auto run = [&](const Tensor& x) {
          if (op == "FFT") return RunOp(op, {x}).value()[0];
          const Attrs types = {{"Treal", real}, {"Tcomplex", complex}};
          return RunOp(op, {x, Tensor::Vector<int32_t>({length})}, types).value()[0];
        };
        constexpr int64_t kLines = 21;  // The widest vector, and some more.
        const Tensor lines = RandomTensor(op == "RFFT" ? real : complex, {kLines, length + 1}, 1, -1, 1);
        const Tensor all = run(lines);
        for (int64_t i = 0; i < kLines; ++i)
          EXPECT_THAT(all.View({all.dim(1)}, i * all.dim(1)),
                      TensorEq(run(lines.View({length + 1}, i * (length + 1)))))
              << op << length;
      }
    }
  }
}

}  // namespace
}  // namespace runnel
