// Building and running small graphs in tests.
#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string_view>
#include <vector>

#include "graph/core_ops.h"
#include "runtime/session.h"

namespace runnel {

template <ElementType T>
Tensor MakeTensor(Shape shape, const std::vector<T>& values) {
  return Tensor::Vector(values).View(std::move(shape));
}

// Seeded, uniform values of any real dtype.
Tensor RandomTensor(DType dtype, Shape shape, unsigned seed, double low = -1, double high = 1);

std::shared_ptr<Session> MakeSession(SessionOptions options = {});

// Runs a recipe, or one TensorFlow op, in a new session.
absl::StatusOr<std::vector<Tensor>> RunRecipe(const Recipe& recipe, const std::vector<Tensor>& args,
                                              SessionOptions options = {});
absl::StatusOr<std::vector<Tensor>> RunOp(std::string_view op, const std::vector<Tensor>& inputs,
                                          const Attrs& attrs = {}, SessionOptions options = {});

// The same dtype and shape, and elements within tolerance * (1 + |expected|). NaN matches NaN.
testing::Matcher<const Tensor&> TensorNear(const Tensor& expected, double tolerance);
inline testing::Matcher<const Tensor&> TensorEq(const Tensor& expected) { return TensorNear(expected, 0); }
// An error with that code, whose message holds `text`.
testing::Matcher<const absl::Status&> IsError(absl::StatusCode code, std::string_view text = "");

void PrintTo(const Tensor& tensor, std::ostream* out);
void PrintTo(const Shape& shape, std::ostream* out);

}  // namespace runnel
