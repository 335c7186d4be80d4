// For unit tests with GoogleTest 1.11 or later; link runnel::testing.
//
//   EXPECT_THAT(runnel::RunOp("Square", {runnel::Tensor::Vector<float>({1, 2})}).value(),
//               testing::ElementsAre(runnel::TensorEq(runnel::Tensor::Vector<float>({1, 4}))));
//   EXPECT_THAT(plan, runnel::HasCorrectGradientsAt({x}));
//   EXPECT_THAT(dataset, runnel::Yields({{first}, {second}}));
//
// Nothing here is compiled against GoogleTest, so your own build of it will do.
#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/dataset.h"
#include "runnel/export.h"
#include "runnel/extend/attrs.h"
#include "runnel/model.h"
#include "runnel/tensor.h"

namespace runnel {

// A GoogleTest matcher of a T.
template <class T>
class Expectation {
 public:
  using is_gtest_matcher = void;

  // `fault_of` says what is wrong with a value, or returns "".
  Expectation(std::string description, std::function<std::string(const T&)> fault_of)
      : description_(std::move(description)), fault_of_(std::move(fault_of)) {}

  bool MatchAndExplain(const T& value, std::ostream* explanation) const {
    const std::string fault = fault_of_(value);
    if (explanation != nullptr) *explanation << fault;
    return fault.empty();
  }
  void DescribeTo(std::ostream* out) const { *out << description_; }
  void DescribeNegationTo(std::ostream* out) const { *out << "not (" << description_ << ")"; }

 private:
  std::string description_;
  std::function<std::string(const T&)> fault_of_;
};

namespace internal {
RUNNEL_API Tensor Reshaped(const Tensor& values, Shape shape);
}  // namespace internal

// Throws StatusError unless there are as many values as the shape has elements.
template <ElementType T>
Tensor MakeTensor(Shape shape, const std::vector<T>& values) {
  return internal::Reshaped(Tensor::Vector(values), std::move(shape));
}

// Seeded, uniform values. Throws StatusError unless the dtype is numeric or bool.
RUNNEL_API Tensor RandomTensor(DType dtype, Shape shape, unsigned seed, double low = -1, double high = 1);

// Runs one op, TensorFlow's or your own, in a new session. Attributes that follow from the inputs, and
// defaults, may be left out.
RUNNEL_API absl::StatusOr<std::vector<Tensor>> RunOp(std::string_view op, const std::vector<Tensor>& inputs,
                                                     const Attrs& attrs = {}, SessionOptions options = {});

// The same dtype and shape, and floats within tolerance * (1 + |expected|). NaN matches NaN. A failure says
// how many elements differ, and where.
RUNNEL_API Expectation<Tensor> TensorNear(const Tensor& expected, double tolerance);
inline Expectation<Tensor> TensorEq(const Tensor& expected) { return TensorNear(expected, 0); }

// An error with that code, whose message holds `text`.
RUNNEL_API Expectation<absl::Status> IsError(absl::StatusCode code, std::string_view text = "");

// The plan's gradients agree with central differences, for up to 256 elements of each float32 and float64
// input. The tolerance is TensorNear's; by default 1e-2, or 1e-6 where every such input and output is
// float64. Choose inputs away from kinks, such as a ReLU's zero.
RUNNEL_API Expectation<Plan> HasCorrectGradientsAt(std::vector<Tensor> inputs,
                                                   std::optional<double> tolerance = std::nullopt);

// A new session with these options reads just these elements from the dataset; its cardinality is their
// number or unknown; and a pass that is saved after any element, and restored in another, gives the rest.
RUNNEL_API Expectation<Dataset> Yields(std::vector<Element> elements, double tolerance = 0,
                                       SessionOptions options = {});

// GoogleTest finds these by itself.
RUNNEL_API void PrintTo(const Tensor& tensor, std::ostream* out);
RUNNEL_API void PrintTo(const Shape& shape, std::ostream* out);
RUNNEL_API void PrintTo(const Plan& plan, std::ostream* out);
RUNNEL_API void PrintTo(const Dataset& dataset, std::ostream* out);

}  // namespace runnel
