// The matchers of runnel/testing.h must fail when they should, and say where.
#include "runnel/runnel.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using testing::HasSubstr;

template <class T>
std::string FaultOf(const T& value, const Expectation<T>& expectation) {
  std::ostringstream explanation;
  return expectation.MatchAndExplain(value, &explanation) ? "none" : explanation.str();
}

TEST(Checkers, TensorsSayWhereTheyDiffer) {
  const Tensor expected = MakeTensor<float>({2, 2}, {1, NAN, 3, INFINITY});
  const Tensor got = MakeTensor<float>({2, 2}, {1, NAN, 3.001F, INFINITY});
  EXPECT_EQ(FaultOf(got, TensorNear(expected, 1e-3)), "none");
  EXPECT_EQ(FaultOf(got, TensorEq(expected)), "which differs in 1 of 4 elements:\n    [1,0] is 3.001, not 3");
  EXPECT_THAT(FaultOf(got.View({4}), TensorEq(expected)), HasSubstr("float32[4], not float32[2,2]"));
  EXPECT_THAT(FaultOf(Tensor(), TensorEq(expected)), HasSubstr("no value"));
  EXPECT_THAT(
      FaultOf(Tensor::Vector<std::string>({"a", "b"}), TensorEq(Tensor::Vector<std::string>({"a", "c"}))),
      HasSubstr("[1] is"));
  EXPECT_THAT(FaultOf(Tensor::Scalar(std::complex(1.0, 2.0)),
                      TensorNear(Tensor::Scalar(std::complex(1.0, 3.0)), 0.1)),
              HasSubstr("1 of 1"));
  EXPECT_THROW(MakeTensor<float>({3}, {1, 2}), StatusError);
}

TEST(Checkers, ErrorsNeedTheirCodeAndText) {
  const Expectation<absl::Status> lost = IsError(absl::StatusCode::kDataLoss, "gone");
  EXPECT_EQ(FaultOf(DataLoss("it is gone"), lost), "none");
  EXPECT_NE(FaultOf(DataLoss("it is here"), lost), "none");
  EXPECT_NE(FaultOf(Invalid("it is gone"), lost), "none");
}

TEST(Checkers, AWrongGradientIsFound) {
  const auto square_with_slope = [](float slope) {
    const std::function pullback = [slope](Expr<float> cotangent, Expr<float>, Expr<float> x) {
      return cotangent * x * slope;
    };
    const std::function body = [pullback](Expr<float> x) {
      return WithPullback(x * x, {x}, GraphFunction(pullback));
    };
    return CompileFunction(GraphFunction(body), {{"x", "", DType::kFloat32}}).value();
  };
  const Expectation<Plan> correct = HasCorrectGradientsAt({Tensor::Vector<float>({0, 3})});
  EXPECT_EQ(FaultOf(square_with_slope(2), correct), "none");
  EXPECT_THAT(FaultOf(square_with_slope(2.1F), correct), HasSubstr("the gradient of x[1]"));
}

TEST(Checkers, DatasetsAreReadAndResumed) {
  const auto numbers = [](const std::vector<int64_t>& values) {
    std::vector<Element> elements;
    for (const int64_t value : values) elements.push_back({Tensor::Scalar(value)});
    return Yields(elements, 0, {.threads = 1});
  };
  EXPECT_EQ(FaultOf(Dataset::Range(3), numbers({0, 1, 2})), "none");
  EXPECT_THAT(FaultOf(Dataset::Range(3), numbers({0, 1})), HasSubstr("more elements"));
  EXPECT_THAT(FaultOf(Dataset::Range(1), numbers({0, 1})), HasSubstr("ends after 1"));
  EXPECT_THAT(FaultOf(Dataset::Range(2), numbers({0, 2})),
              HasSubstr("element 1 has a component 0 which differs"));
  // A state that no iterator saves.
  const Dataset counting =
      Dataset::Range(2).Map([calls = std::make_shared<int64_t>()](int64_t) { return (*calls)++; });
  EXPECT_THAT(FaultOf(counting, numbers({0, 1})), HasSubstr("resumed after 0 elements"));
}

}  // namespace
}  // namespace runnel
