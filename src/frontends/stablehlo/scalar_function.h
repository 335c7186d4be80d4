// The body of a reduction, a scatter or a sort.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "frontends/stablehlo/array.h"

namespace runnel::stablehlo {

// A function from scalars to scalars. Methods throw.
class ScalarFunction {
 public:
  // `recipe` gets scalars of those dtypes, followed by stand-ins for the `captured` values.
  ScalarFunction(Builder& builder, std::vector<DType> parameters, const Recipe& recipe, Values captured = {});

  const std::vector<DType>& parameters() const { return parameters_; }

  // Applies it at each place of tensors that have one shape.
  Values operator()(const Values& tensors) const;

  // Whether it is made of the very ops that `recipe` builds.
  bool Is(const Recipe& recipe) const;
  // If it only adds, multiplies or picks the larger or smaller of its two parameters.
  std::optional<ReduceKind> AsReduction() const;

 private:
  std::shared_ptr<const Graph> Trace(const Recipe& recipe) const;
  Values ApplyToEach(const Values& tensors) const;

  Builder& builder_;
  std::vector<DType> parameters_;
  Values captured_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace runnel::stablehlo
